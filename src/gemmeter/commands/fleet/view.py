"""The views of a sweep's status and of a fleet's ranking."""

from collections import Counter
from collections.abc import Iterable, Iterator

from gemmeter.commands.fleet.analysis import findings
from gemmeter.commands.fleet.folder import UNDER_WAY, FleetJob, FleetStatus
from gemmeter.commands.fleet.ranking import (
    OUTLIER_VERDICTS,
    MissingNode,
    RankedDevice,
    Ranking,
    SetupComparison,
)
from gemmeter.formatting import count, listing, number, percent, rate_unit
from gemmeter.records.errors import Exit
from gemmeter.render.blocks import Block, Bullets, Cell, Code, Headline, Table, Tone, cell, table
from gemmeter.stats.grouping import grouped

SLOWEST_SHOWN = 8
NODES_SHOWN = 24
_TONES: dict[Exit, Tone] = {Exit.FINE: "good", Exit.BAD_VERDICT: "bad", Exit.CANNOT_TELL: "unsure"}


def status_view(status: FleetStatus) -> Iterator[Block]:
    yield _states_table("", ((job.node, job) for job in status.jobs))
    yield Bullets("Wrong results in", status.wrong, "bad")
    tally = Counter(job.state for job in status.jobs)
    summary = ", ".join(f"{amount:,} {state}" for state, amount in tally.items())
    yield Headline(f"{count(len(status.jobs), 'job')}: {summary}.", _TONES[status.exit_status])


def view(ranking: Ranking, every_device: bool = False) -> Iterator[Block]:
    yield from speed_tables(ranking, len(ranking.devices) if every_device else SLOWEST_SHOWN)
    yield from troubles(ranking)
    yield Bullets("Notes", findings.remarks(ranking))
    yield Headline(findings.headline(ranking), _TONES[ranking.exit_status])
    yield retest(ranking)


def speed_tables(ranking: Ranking, most_healthy: int) -> Iterator[Table]:
    unit, scale = rate_unit(any(group.on_gpu for group in ranking.groups))
    yield table(
        "Groups of like devices",
        ranking.groups,
        {
            "Group": lambda group: group.name,
            "Devices": lambda group: cell(group.devices, "{:,}".format),
            "Spread": lambda group: cell(group.spread, percent),
            "Named when\nslower by": lambda group: cell(group.threshold, percent),
            f"Typical {unit}": lambda group: ", ".join(
                f"{work} {number(scale * tflops)} ({group.typical_kernels[work]})"
                for work, tflops in group.typical_tflops.items()
            ),
        },
        below=[f"Typical {unit}"],
    )
    by_group = grouped(ranking.devices, lambda device: device.group)
    # Rented machines and containers often have one host name.
    namesakes = Counter((device.group, device.name) for device in ranking.devices)
    for group in ranking.groups:
        devices = by_group.get(group.name, [])
        shown = [
            device
            for verdict, alike in grouped(devices, lambda device: device.verdict).items()
            for device in (alike if verdict in OUTLIER_VERDICTS else alike[:most_healthy])
        ]
        hidden = len(devices) - len(shown)
        yield table(
            f"{group.name}: {count(group.devices, 'device')}",
            shown,
            {
                "Device": lambda device: device.name,
                "UUID": lambda device: (
                    device.uuid if namesakes[device.group, device.name] > 1 else None
                ),
                "Speed": lambda device: cell(device.relative_speed, "{:.1%}".format),
                "MHz": lambda device: cell(device.clock_mhz, "{:.0f}".format),
                "°C": lambda device: cell(device.temperature_c, "{:.0f}".format),
                "W": lambda device: cell(device.power_w, "{:.0f}".format),
                "Verdict": _verdict,
                "Why": lambda device: (
                    None if device.verdict in OUTLIER_VERDICTS else device.evidence
                ),
            },
            f"`gemmeter fleet rank --all` lists {hidden:,} more, none an outlier." * bool(hidden),
            below=["Why"],
        )
    yield table(
        "Set-ups, paired on the same devices",
        ranking.setups,
        {
            "Model": lambda each: each.device_name,
            "Set-up": lambda each: f"{each.setup} / {each.base}",
            "Work": lambda each: each.work,
            "Devices": lambda each: cell(each.devices, "{:,}".format),
            "Speed (95% interval)": _setup_ratio,
            "Verdict": lambda each: "cannot tell" if each.verdict == "unclear" else each.verdict,
        },
    )


def troubles(ranking: Ranking) -> Iterator[Block]:
    yield table(
        "Outliers",
        ranking.outliers,
        {
            "Device": lambda device: device.name,
            "Trouble": lambda device: Cell(findings.trouble(device), tone="bad"),
            "Likely cause": findings.explanation,
            "UUID": lambda device: device.uuid,
            "PCI id": lambda device: device.pci_id,
            "Group": lambda device: device.group if len(ranking.groups) > 1 else None,
            "File": lambda device: device.file,
        },
        below=("Likely cause", "UUID", "PCI id", "Group", "File"),
    )
    missing = ((node.host, node) for node in ranking.missing)
    yield _states_table("Nodes that did not report in full", missing)
    yield Code("Files that could not be read", "\n".join(ranking.unreadable))


def retest(ranking: Ranking) -> Code:
    lines = [
        f"Retest{f' on {cluster}' if cluster else ''}: {','.join(hosts)}"
        for cluster, hosts in ranking.retest_by_cluster.items()
    ]
    return Code("", "\n".join(lines))


def _states_table(title: str, entries: Iterable[tuple[str, FleetJob | MissingNode]]) -> Table:
    """Nodes with the same state share a row, since there may be hundreds."""
    alike = grouped(entries, lambda entry: (entry[1].state, entry[1].setup, entry[1].detail))
    rows = [(same[0][1], [node for node, _ in same]) for same in alike.values()]
    calm = ("done", *UNDER_WAY)
    return table(
        title,
        rows,
        {
            "State": lambda row: Cell(row[0].state, tone=None if row[0].state in calm else "bad"),
            "Set-up": lambda row: row[0].setup,
            "Nodes": lambda row: listing(
                row[1], NODES_SHOWN if row[0].state in calm else len(row[1])
            ),
            "Detail": lambda row: row[0].detail,
        },
        below=["Detail"],
    )


def _verdict(device: RankedDevice) -> Cell:
    words = {
        "slow": f"slow ({device.cause})",
        "unhealthy": f"unhealthy ({device.cause})",
        "unranked": "not ranked",
    }
    tone: Tone | None = "bad" if device.verdict in OUTLIER_VERDICTS else None
    return Cell(words.get(device.verdict, device.verdict), tone=tone)


def _setup_ratio(each: SetupComparison) -> Cell:
    ends = f" ({each.interval.low:.3f} to {each.interval.high:.3f})"
    return Cell(f"{each.speed_ratio:.3f}x{ends}", each.speed_ratio)
