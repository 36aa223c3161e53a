import pytest

from ratchet.envs.aime import final_answer


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("so \\boxed{025}.", 25),
        ("\\boxed{1}, no: \\boxed{\\textbf{(204) }}", 204),
        ("<answer> 70 </answer>", 70),
        ("<answer>\\boxed{70}</answer>", 70),
        (" 7 ", 7),
        ("\\boxed{\\frac{1}{2}}", None),
        ("\\boxed{2.5}", None),
        ("\\boxed{-3}", None),
        ("perhaps 12 or 13", None),
    ],
)
def test_the_final_answer(reply, answer):
    assert final_answer(reply) == answer


def test_real_problems_are_for_testing_only_and_padded_answers_compare_as_integers(open_env, official):
    envs = [open_env(year, official("aime")) for year in ("aime24", "aime25")]
    assert [(len(env.all_tasks("test")), len(env.all_tasks("train"))) for env in envs] == [(30, 0), (30, 0)]
    assert any(envs[0].start(task).step("\\boxed{25}").success for task in envs[0].all_tasks("test"))
