"""Lists the words of instructions, each with its usual spellings."""

from taskpick.trainers.features.medication.quantities import spellings

FORMS = spellings(
    {
        "tablet": "tablets, tab, tabs, pill, pills, caplet, caplets",
        "capsule": "capsules, cap, caps, softgel, softgels",
        "puff": "puffs, inhalations, actuation, actuations",
        "inhaler": "aerosol, mdi, hfa",
        "drop": "drops, gtt, gtts",
        "spray": "sprays",
        "patch": "patches",
        "suppository": "suppositories, supp",
        "lozenge": "lozenges, troche",
        "packet": "packets, sachet, sachets",
        "vial": "vials, ampule, ampules, ampoule, ampoules",
        "solution": "soln, liquid, syrup, elixir",
        "suspension": "susp",
        **dict.fromkeys(("cream", "ointment", "gel", "lotion", "powder", "foam", "enema"), ""),
    }
)

ROUTES = spellings(
    {
        "oral": "orally, po, p.o., by mouth, per os, swallow",
        "intravenous": "intravenously, iv, i.v., ivp, ivpb, iv push, intravenous infusion",
        "intramuscular": "intramuscularly, im, i.m.",
        "subcutaneous": "subcutaneously, sc, s.c., sq, subq, sub q, subcut, under the skin",
        "injected": "injection, injections, parenteral, parenterally",
        "infused": "infusion, infusions",
        "sublingual": "sublingually, sl, under the tongue",
        "topical": "topically, to the skin, affected area, affected areas",
        "transdermal": "transdermally",
        "inhaled": "inhale, inhalation, inh, by inhalation, nebulized, nebulised, via nebulizer",
        "nasal": "nasally, intranasal, intranasally, each nostril, both nostrils",
        "rectal": "rectally, pr, per rectum",
        "vaginal": "vaginally, intravaginal, intravaginally, pv, into the vagina",
        "ophthalmic": "each eye, both eyes, left eye, right eye, affected eye",
        "otic": "each ear, both ears, left ear, right ear, affected ear",
        "intrathecal": "intrathecally",
        "intravitreal": "intravitreally",
        **dict.fromkeys(("epidural", "buccal", "intravesical", "intraperitoneal"), ""),
        **dict.fromkeys(("intra articular", "intradermal", "intralesional", "systemic"), ""),
    }
)

_RATES = {
    1.0: "daily, qd, q.d., qday, qdaily, nightly, qhs, q.h.s., hs, qam, qpm, per day, each day",
    2.0: "bid, b.i.d., bd, morning and evening, morning and night",
    3.0: "tid, t.i.d., tds, with meals, before meals, after meals",
    4.0: "qid, q.i.d., qds",
    24.0: "hourly",
    1 / 2: "qod, every other day, on alternate days, alternate day",
    1 / 7: "weekly",
    1 / 14: "every other week, fortnightly, biweekly",
    1 / 30: "monthly",
}
TIMES_A_DAY = {spelling: rate for rate, typed in _RATES.items() for spelling in typed.split(", ")}

TIMES_OF_DAY = [
    *("at bedtime", "before bedtime", "at night", "in the morning", "in the evening"),
    *("every morning", "every evening", "each morning", "each evening"),
    *(
        f"{when} {meal}"
        for when in ("before", "with", "after")
        for meal in ("breakfast", "lunch", "dinner", "supper")
    ),
]
AS_NEEDED = ["prn", "p.r.n.", "as needed", "when needed", "if needed", "as required"]
MULTIPLES = {"once": 1, "twice": 2, "thrice": 3}
