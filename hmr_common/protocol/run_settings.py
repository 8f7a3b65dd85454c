"""The settings of a run."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from hmr_common.errors import InputError, listing
from hmr_common.protocol.strategies import PRIVATE, STRATEGIES, Outline
from hmr_common.records import Record
from hmr_common.settings import Epsilon, Finite, Policy


def _known_strategy(name: str) -> str:
    if name not in STRATEGIES:
        raise ValueError(f"this HMR has no strategy {name!r}; it has {listing(STRATEGIES)}")
    return name


class RunSettings(Record):
    """What all parties share. The scheduler holds these and hands them out."""

    strategy: Annotated[str, AfterValidator(_known_strategy)] = "tuned"
    budget: int = Field(default=50, ge=0, le=1_000_000)
    seed: int = Field(default=0, ge=0, lt=2**63)
    holdout: float = Field(default=0.2, ge=0, le=0.9)
    deadline: Finite = Field(default=600.0, gt=0)
    start_deadline: Finite = Field(default=86_400.0, gt=0)
    private: bool = False
    epsilon: Epsilon | None = None
    # Whether the first row waits for sums that say that the exchange will pay. So it does if no budget is given.
    appraise: bool = False
    joint: bool = False

    @property
    def outline(self) -> Outline:
        return PRIVATE if self.private else STRATEGIES[self.strategy]

    @property
    def method(self) -> str:
        """The folder of `hmr_party.methods` that the parties go by."""
        return "joint" if self.joint and not self.private else self.outline.method

    def privacy_for(self, policy: Policy) -> tuple[float, float]:
        """The epsilon and delta of a party with that policy, in a private run."""
        return min(filter(None, (self.epsilon, policy.epsilon))), policy.delta

    def check_joint(self, policy: Policy, parties: int) -> None:
        """Refuse a joint run that a party's policy does not allow, among that many parties."""
        if self.joint and not policy.joint:
            raise InputError(
                "this run trains a joint model, which needs every party's consent. Give it with --allow-joint, or "
                "with `joint = true` in the policy"
            )
        if self.joint and parties < policy.min_joint_parties:
            remedy = (
                ". With two, each learns the other's share from every total. If both accept that, each must say so "
                "with --min-joint-parties 2"
            )
            raise InputError(
                f"a joint model needs {policy.min_joint_parties} parties, by the policy's `min_joint_parties`, and "
                f"this run has {parties}" + (remedy if (parties, policy.min_joint_parties) == (2, 3) else "")
            )

    @model_validator(mode="before")
    @classmethod
    def _without_a_budget(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or "budget" in fields:
            return fields
        sends_no_row = fields.get("private") is True or fields.get("joint") is True
        return ({"budget": 0} if sends_no_row else {"appraise": True}) | fields

    @model_validator(mode="after")
    def _privacy_is_whole(self) -> Self:
        if self.private and self.epsilon is None:
            raise ValueError("a private run needs `epsilon`, as in --private --epsilon 3; less is more private")
        if self.epsilon is not None and not self.private:
            raise ValueError("a run's `epsilon` goes with --private")
        if self.private and self.budget:
            raise ValueError("a `budget` above 0 would break a private run's guarantee; leave it out")
        return self

    @model_validator(mode="after")
    def _can_be_joint(self) -> Self:
        if self.joint and not self.outline.joins:
            able = [name for name, outline in STRATEGIES.items() if outline.joins]
            raise ValueError(f"a joint model needs strategy {listing(able)}")
        return self
