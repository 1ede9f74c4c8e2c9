"""The variables that torchrun would give a rank."""

from freshsweep.wire.messages import Task
from freshsweep.wire.plan import Plan


def rank_variables(task: Task, plan: Plan) -> dict[str, str]:
    if not (plan.ranks and task.meeting):
        return {}
    group, local = divmod(task.rank, plan.ranks)
    variables: dict[str, object] = {
        "MASTER_ADDR": task.meeting.address,
        "MASTER_PORT": task.meeting.port,
        "LOCAL_RANK": local,
        "LOCAL_WORLD_SIZE": plan.ranks,
        "GROUP_RANK": group,
        "GROUP_WORLD_SIZE": plan.parts,
        "TORCHELASTIC_RUN_ID": "trial-{}-{}".format(*task.key),
        "TORCHELASTIC_RESTART_COUNT": task.key[1] - 1,
    }
    for prefix in ("", "ROLE_"):
        variables |= {f"{prefix}RANK": task.rank, f"{prefix}WORLD_SIZE": plan.ranks * plan.parts}
    return {name: str(value) for name, value in variables.items()}
