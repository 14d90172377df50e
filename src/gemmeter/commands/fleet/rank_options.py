"""The options that decide a ranking, which `fleet rank` and `report` share."""

from functools import partial

from gemmeter.commands.fleet.ranking import MIN_EFFECT
from gemmeter.parsing.options import Option, Options
from gemmeter.parsing.units import Amount, percentage, power_w


class RankOptions(Options):
    min_effect: Option[Amount, float] = Option(
        "--min-effect SHARE",
        "The smallest shortfall in a device's speed that matters.",
        partial(percentage, may_be_zero=True),
        default=f"{MIN_EFFECT:.0%}",
    )
    power_limit: Option[Amount | None, float | None] = Option(
        "--power-limit WATTS", "A limit below the cards' default that is set on purpose.", power_w
    )
    trust_peers: Option[bool] = Option(
        "--trust-peers",
        "Pass a GPU that keeps up with its peers, where no healthy speed is known for them.",
        default=False,
    )

    @property
    def ranking_flags(self) -> list[str]:
        """List the flags that ask for any ranking but the default one."""
        usual = RankOptions()
        return [
            option.flag
            for name, option in RankOptions.declared.items()
            if getattr(self, name) != getattr(usual, name)
        ]
