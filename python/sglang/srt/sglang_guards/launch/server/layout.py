"""How a server's ranks are arranged."""

from dataclasses import dataclass, replace

from ...common.errors import BadInput
from ..model.config import Config, text_part
from ..model.config_fields import EXPERT_COUNTS

MOST_RANKS = 64


@dataclass(frozen=True)
class Layout:
    tp: int = 1
    attention_dp: int = 1
    replicas: int = 1  # Plain data parallelism: whole copies that share no collective.
    pp: int = 1
    ep: int = 1
    nodes: int = 1

    @property
    def ranks(self) -> int:
        return self.tp * self.pp * self.replicas

    @property
    def ranks_per_node(self) -> int:
        return self.ranks // self.nodes

    @property
    def dp_ranks(self) -> int:
        """How many places a request can be routed to."""
        return self.attention_dp * self.replicas

    def global_rank(self, tp: int, pp: int, dp: int) -> int:
        return (dp // self.attention_dp * self.pp + pp) * self.tp + tp

    def dp_rank_of(self, rank: int) -> int:
        replica = rank // (self.tp * self.pp)
        return replica * self.attention_dp + rank % self.tp // (self.tp // self.attention_dp)

    def ranks_of(self, dp_rank: int) -> list[int]:
        return [rank for rank in range(self.ranks) if self.dp_rank_of(rank) == dp_rank]

    def has_ranks_of(self, other: "Layout") -> bool:
        """Leaves out the expert-parallel size, which SGLang may choose for itself."""
        return replace(self, ep=other.ep) == other

    def __str__(self) -> str:
        sizes = {"EP": self.ep, "DP": self.attention_dp, "PP": self.pp}
        text = "/".join([f"TP{self.tp}", *(f"{name}{size}" for name, size in sizes.items() if size > 1)])
        text += f" x {self.replicas} replicas" if self.replicas > 1 else ""
        text += f" on {self.nodes} nodes" if self.nodes > 1 else ""
        return text if self.attention_dp > 1 else f"{text} without DP attention"

    def validate(self, config: Config) -> None:
        if self.ranks > MOST_RANKS:
            raise BadInput(f"{self} has {self.ranks} ranks, and the check starts at most {MOST_RANKS}")
        for name, size in (("attention DP", self.attention_dp), ("expert-parallel", self.ep)):
            if self.tp % size:
                raise BadInput(
                    f"impossible layout: the {name} size {size} does not divide --tp-size {self.tp}"
                )
        if self.tp * self.pp % self.nodes:
            raise BadInput(
                f"impossible layout: {self.tp * self.pp} ranks do not split over {self.nodes} nodes"
            )
        text = text_part(config)
        experts = next(filter(None, map(text.get, EXPERT_COUNTS)), 0)
        shares = (
            ("attention heads", text["num_attention_heads"], self.tp // self.attention_dp),
            ("experts", experts if isinstance(experts, int) else 0, self.ep),
        )
        for name, count, ways in shares:
            if count % ways:
                raise BadInput(
                    f"impossible layout: the model's {count} {name} do not split over {ways} ranks"
                )
