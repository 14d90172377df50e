"""A ranking in sentences, for the terminal and the page alike."""

from gemmeter.commands.fleet.ranking import RankedDevice, Ranking
from gemmeter.formatting import count, listing, percent


def headline(ranking: Ranking) -> str:
    compared = sum(device.verdict != "unranked" for device in ranking.devices)
    faults = []
    if outliers := len(ranking.outliers):
        are = "is an outlier" if outliers == 1 else "are outliers"
        faults.append(f"{outliers:,} of {count(len(ranking.devices), 'device')} {are}")
    if nodes := len({(node.cluster, node.host) for node in ranking.missing}):
        faults.append(f"{count(nodes, 'node')} did not report in full")
    if files := len(ranking.unreadable):
        faults.append(f"{count(files, 'file')} could not be read")
    if faults:
        return f"{listing(faults)}."
    if not compared and all(group.devices == 1 for group in ranking.groups):
        return "No result is wrong, but speeds cannot be judged: no two devices are alike."
    if not compared and all(group.only_against_peers for group in ranking.groups):
        return "No device trails its peers, but nothing shows that they are all healthy."
    if not compared:
        return "No result is wrong, but no device could be judged in full."
    alone = len(ranking.devices) - compared
    rest = f"; {alone:,} more could not be ranked" if alone else ""
    if borderline := sum(device.verdict == "borderline" for device in ranking.devices):
        doubted = f"{borderline:,} of {compared:,} {'is' if borderline == 1 else 'are'} borderline"
        return f"No device is clearly slow or wrong, but {doubted}{rest}."
    if compared == 1:
        return f"1 device is normal{rest}."
    if any(group.only_against_peers for group in ranking.groups):
        return f"None of {count(compared, 'device')} is wrong or slower than its peers{rest}."
    return f"None of {count(compared, 'device')} is slow or wrong{rest}."


def trouble(device: RankedDevice) -> str:
    """Say in a few words what is wrong with an outlier."""
    if device.verdict == "slow":
        return f"{percent(device.slower_by)} slow in {device.slow_in}"
    return {"wrong": "wrong results", "failed": "rows failed"}.get(device.verdict, device.verdict)


def explanation(device: RankedDevice) -> str:
    if device.verdict not in ("slow", "unhealthy") or device.cause == "unknown":
        return device.evidence or ""
    return f"{device.cause}: {device.evidence}"


def remarks(ranking: Ranking) -> list[str]:
    """List the caveats that a reader should know before acting on the verdicts."""
    said = [
        f"In {group.name}, {count(group.far_ahead, 'device')} ran far faster than the rest, "
        "and so set the standard."
        for group in ranking.groups
        if group.far_ahead
    ]
    said += [
        f"In {group.name}, no device has a speed for {listing(group.not_measured)}."
        for group in ranking.groups
        if group.not_measured
    ]
    if any(device.verdict == "borderline" for device in ranking.devices):
        said.append(
            "A borderline device may be ailing, or only the slowest of the healthy. To tell, "
            "`gemmeter compare` it with an earlier run of its own."
        )
    in_doubt = {device.group for device in ranking.devices if device.verdict == "unranked"}
    trust = " If one is known to be healthy, `fleet rank --trust-peers` passes those like it."
    said += [
        f"In {group.name}, devices were judged only against each other, so a loss that all of "
        f"them share would not show.{trust * (group.name in in_doubt and group.on_gpu)}"
        for group in ranking.groups
        if group.only_against_peers
    ]
    if shared := sum(device.shared for device in ranking.devices):
        said.append(
            f"Other programs were on {count(shared, 'device')}, and may have lowered the speeds."
        )
    if brief := sum(device.lacks_sustained for device in ranking.devices):
        said.append(
            f"On {count(brief, 'device')} only bursts were measured, in which bad cooling may not "
            "show. Sustained rows need a power sensor, and no other program at work."
        )
    if len(ranking.devices) > 1 and all(device.verdict == "wrong" for device in ranking.devices):
        said.append("Every device gave wrong results, so suspect the software first.")
    for name, base, changes in dict.fromkeys(
        (each.setup, each.base, tuple(each.changes)) for each in ranking.setups
    ):
        said.append(
            f"Against set-up {base}, {name} has {'; '.join(changes)}."
            if changes
            else f"Set-ups {base} and {name} recorded the same software versions."
        )
    if ranking.superseded:
        said.append(
            f"{count(ranking.superseded, 'run')} of the same devices came earlier, and counted "
            "only for wrong results and for rows that were not measured again."
        )
    return said
