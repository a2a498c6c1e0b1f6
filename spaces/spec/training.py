"""The `training` section holds the settings of one trial."""

from typing import Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from taskpick.spaces.spec.section import Section


class Training(Section):
    """Training settings. One that is left out is chosen from the encoder and the target."""

    learning_rate: PositiveFloat | None = None
    """Peak learning rate of target fine-tuning."""
    epochs: NonNegativeInt | None = None
    """Passes over the target's training rows."""
    batch_size: PositiveInt = 16
    """Rows in a step of target fine-tuning."""
    mixing: Literal["multitask", "merged"] | None = None
    """`multitask` trains one stage on all of a recipe's sources. `merged` averages the weights of
    one stored stage for each. By default `multitask` for pairs with no screen, else `merged`."""
    source_learning_rate: PositiveFloat | None = None
    """Peak learning rate of a stage."""
    source_steps: PositiveInt | None = None
    """The steps of a stage: shared among the sources if `multitask`, for each if `merged`."""
    source_epochs: PositiveInt | None = None
    """Passes over every source. If given, `source_steps` is not used."""
    source_batch_size: PositiveInt = 16
    """Rows in a step of a stage."""
    temperature: PositiveFloat | None = None
    """A source's share of batches goes with rows ** (1 / temperature); 1 is proportional."""
    target_in_stage: bool = False
    """Add the target's training folds to the multi-task stage."""
    max_length: int | None = Field(None, ge=8)
    """Cut each input at this many tokens. By default nothing is cut."""
    passage_length: int = Field(128, ge=8)
    """A text with more tokens than this is read in passages, whose vectors are pooled. A pair that
    is read as one input has twice the room."""
    optimizer: Literal["adamw", "adamax"] = "adamw"
    """The optimiser of both stages."""
    warmup: float = Field(0.1, ge=0, lt=1)
    """The share of steps over which the learning rate rises, before it falls linearly."""
    weight_decay: NonNegativeFloat = 0.0
    """Decoupled weight decay of the encoder's matrices."""
    clip: PositiveFloat | None = 1.0
    """The largest gradient norm."""
    dropout: float | None = Field(None, ge=0, lt=1)
    """Replaces the encoder's own dropout rates. By default 0 for small encoders."""
    half_precision: bool = True
    """Train in 16 bits on a GPU, and on a CPU that has bfloat16. Weights are kept in 32."""
    micro_batch_size: PositiveInt | None = None
    """Accumulate each batch's gradient over parts of this many rows. Halved if memory runs out."""
    checkpointing: bool = False
    """Recompute activations in the backward pass to save memory. Switched on if memory runs out."""

    @property
    def sequence_length(self) -> int:
        """The most tokens in a text as an encoder reads it, whether it is cut or in passages."""
        return self.max_length or self.passage_length

    @model_validator(mode="after")
    def _merged_stages_have_no_target(self) -> Self:
        if self.mixing == "merged" and self.target_in_stage:
            raise ValueError(
                "merged stages are shared between targets, so target_in_stage cannot be used with "
                "them; remove it, or set mixing: multitask"
            )
        return self
