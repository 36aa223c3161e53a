"""Which kinds mean nothing together."""

_WITHOUT_REWARD = ("sft", "iterative_sft")


def conflict(backbone: str, supervision: str, credit: str, skills: str) -> str | None:
    if supervision in _WITHOUT_REWARD and backbone != "none":
        return (
            f"{supervision} trains on no reward, so it needs backbone.kind=none. "
            "For imitation beside a backbone, use joint or sft_then_rl"
        )
    if backbone == "none" and supervision not in _WITHOUT_REWARD:
        return f"with no backbone, supervision must be sft or iterative_sft, not {supervision}"
    if backbone == "none" and credit != "outcome":
        return f"{credit} corrects a backbone's advantages, and there is no backbone"
    if supervision == "luffy" and backbone != "grpo":
        return f"luffy has its own advantages and needs the all-fail groups, so it takes grpo, not {backbone}"
    if supervision == "luffy" and credit != "outcome":
        return f"luffy sets rollouts against the expert's episode, which {credit} does not judge. Use outcome"
    if supervision == "sft" and skills == "accumulate":
        return "accumulate writes skills from the policy's failures, and sft plays no episodes. Use static"
    return None
