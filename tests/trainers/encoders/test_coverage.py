import pytest

from taskpick.spaces.examples import Examples
from taskpick.trainers.encoders.coverage import tokenizer_fit
from taskpick.trainers.encoders.files import locate


@pytest.mark.parametrize(
    ("text", "doubtful", "poor"),
    [
        ("She was given acetazolamide for idiopathic intracranial hypertension.", False, False),
        ("Der Patient klagt seit zwei Tagen über Husten und hat kein Fieber.", True, False),
        ("La paciente tiene tos desde hace dos días y no tiene fiebre.", True, False),
        ("Больной жалуется на кашель и боль в груди уже два дня.", True, True),
        ("患者咳嗽两天,伴有胸痛,无发热。", True, True),
    ],
)
def test_an_english_tokenizer_is_known_not_to_suit_other_languages(
    tiny_encoder, text, doubtful, poor
):
    fit = tokenizer_fit(locate(tiny_encoder), Examples("text_class", [(text,)], None))
    assert (fit.is_doubtful, fit.is_poor) == (doubtful, poor)
