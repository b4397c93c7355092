import pytest
import yaml

from runners import InputError
from runners.samplers import SAMPLERS
from search.space.layers import shipped_spaces
from search.space.load import load_space
from search.space.plan import load_plan, spaces_of
from search.sweep.costs import describe_cost, expected_size
from search.sweep.planning import allocate_budget

HEAD = "model: builtin\ntask: arithmetic\nsamplers:\n  scan:\n"
CLEAN = (
    HEAD
    + "    topology: [brent_kung, sklansky]\n"
    + "    cache_strategy: [dfs, index]\n    threshold: [0.1, 0.9]\n"
)


@pytest.fixture
def load(tmp_path):
    def write_and_load(content, *overrides):
        path = tmp_path / "space.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_space(path, overrides)

    return write_and_load


def test_the_papers_space_has_972_points():
    for name in ("prefix_scan_arithmetic", "prefix_scan_llada"):
        space = load_space(name)
        assert space.size == len(space.domain().points) == 972


@pytest.mark.parametrize("name", shipped_spaces())
def test_shipped_spaces_are_valid_and_describe_themselves(name, load):
    space = spaces_of(load_plan(name))[-1]
    assert "at most" in describe_cost(space)
    assert load(yaml.safe_dump(space.describe(), sort_keys=False)).describe() == space.describe()


@pytest.mark.parametrize(
    "typed",
    [
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.replace("0.1", "1e-1"),
        CLEAN.replace("    ", "\xa0" * 4).replace(": ", ":\xa0"),
        CLEAN.replace("0.1", '"0.1"').replace("0.9", ".90"),
        CLEAN.replace(", ", ","),
        CLEAN.replace("brent_kung", "Brent-Kung")
        .replace("dfs", "DFS")
        .replace("index", "Indice-based"),
        HEAD
        + "    <<: {topology: [brent_kung, sklansky], cache_strategy: [dfs, index], threshold: 1}\n"
        "    threshold: [&low 0.1, 0.9, *low]\n",
    ],
)
def test_files_read_as_their_authors_meant(load, typed):
    assert load(typed).describe() == load(CLEAN).describe()


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        (HEAD + "    treshold: 0.5", 5, "samplers.scan.treshold: .*Did you mean 'threshold'"),
        (HEAD + "    topology:\n    - sklansky\n    - brent_kong", 7, "Did you mean 'brent_kung'"),
        (HEAD + "    threshold: [0.5, 1.5]", 5, "less than or equal to 1, not 1.5"),
        (HEAD + "    threshold: .nan", 5, "valid number"),
        (HEAD + "    block_size: true", 5, "cannot be true"),
        (HEAD + "    block_size: 4.5", 5, "integer"),
        (HEAD + "    threshold: []", 5, "empty"),
        (HEAD + "    threshold: 0,9", 5, "decimal comma"),
        (HEAD + "    threshold: [0,1, 0,1]", 5, "decimal comma"),
        (HEAD + "    temperature: [1,5, 2,5]", 5, "decimal comma"),
        (HEAD + "    temperature: [0,5,0,7]", 5, "decimal comma"),
        (HEAD + "    {threshold: 0,9}", 5, "decimal comma"),
        (HEAD + "    threshold: 0.5\n    threshold: 0.7", 6, "Duplicate key.*space.yaml:5"),
        (HEAD + "\tthreshold: 0.5", 5, "tabs"),
        (HEAD + "    threshold: {low: 0.9, high: 0.5}", 5, "above high"),
        (HEAD + "    threshold: {low: 0, high: 1, log: true}", 5, "log range"),
        (HEAD + "    threshold: {low: 0, hihg: 1}", 5, "Did you mean 'high'"),
        (HEAD + "    topology: {low: 0, high: 1}", 5, "not a number"),
        (HEAD + "    threshold: {low: 0, high: 1}\nsearch: {strategy: grid}", 5, "needs a step"),
        (
            HEAD + "    threshold: {low: 0, high: 1, step: 1e-6}\nsearch: {strategy: grid}",
            6,
            "limit",
        ),
        (HEAD + "  llama: {}", 5, "Did you mean 'llada'"),
        (HEAD + "serach: {}", 5, "Did you mean 'search'"),
        (HEAD + "search: {trials: 0}", 5, "search.trials: .*greater than 0"),
        (HEAD + "search: {strategy: nsga}", 5, "Did you mean 'nsga2'"),
        (HEAD + "search: 5", 5, "key: value"),
        (HEAD + "objectives: [accuracy, tokens_per_sec]", 5, "Did you mean 'tokens_per_second'"),
        (HEAD + "objectives: [pass@4]", 5, "task.samples"),
        (HEAD + "baselines: {a: {sampler: llada, steps: [1, 2]}}", 5, "one value"),
        (HEAD + "baselines: {a: {sampler: llada, block_size: 7}}", 5, "does not divide"),
        (HEAD + "name: ../elsewhere", 5, "slash"),
        (HEAD + "name: " + "a" * 300, 5, "255 bytes"),
        (HEAD + "name: " + "a" * 5000, 5, "at most 4,096 characters"),
        (HEAD + 'name: "a\\ud800"', 5, "not text"),
        (HEAD + 'plugins: ["a\\0.py"]', 5, "not text"),
        (HEAD + "plugins: [~no-such-user/a.py]", 5, "home directory"),
        (HEAD + "extends: " + "a" * 300, 5, "too long"),
        (HEAD + f"search: {{seed: '{2**63}'}}", 5, "less than"),
        (HEAD + "constraints: {accuracy: {min: 0.9, max: 0.1}}", 5, "above max"),
        (HEAD + "".join(f"  s{n}: {{sampler: scan}}\n" for n in range(200)), 3, "At most 200"),
        (HEAD + "extends: space.yaml", 5, "cycle"),
        (HEAD + "extends: absent.yaml", 5, "no space file"),
        (HEAD + "plugins: [absent.py]", 5, "Cannot read plugin"),
        (HEAD + "name: !!python/object/apply:os.getcwd []", 5, "tag"),
        (HEAD + "name: " + "[" * 5000, 5, "Nested"),
        (HEAD + "name: &a [*a]", 5, "circle"),
        (HEAD.replace("builtin", "bultin"), 1, "Did you mean 'builtin'"),
        (HEAD.replace("arithmetic", "{name: gsm8k, data: absent}"), 2, "no file or folder"),
        ("model: builtin\ntask: arithmetic\n", 1, "'samplers' is required"),
        ("", 1, "'model' is required"),
    ],
    ids=lambda value: str(value).removeprefix(HEAD)[:40],
)
def test_an_error_names_the_file_line_and_cause(load, text, line, message):
    with pytest.raises(InputError, match=f"space.yaml:{line}: .*{message}"):
        load(text)


def test_an_alias_bomb_is_refused(load):
    lines = [f"k{n + 1}: &k{n + 1} [{', '.join([f'*k{n}'] * 10)}]" for n in range(9)]
    with pytest.raises(InputError, match="aliases expanded"):
        load("\n".join(["k0: &k0 x", *lines]))


def test_an_oversized_file_or_override_is_refused(load):
    with pytest.raises(InputError, match="at most 64 KiB"):
        load(CLEAN + "#" * 2**16)
    with pytest.raises(InputError, match="20 levels"):
        load(CLEAN, "a." * 2000 + "a=1")


def test_a_parameter_cannot_take_the_name_of_an_exported_column(load, tmp_path):
    (tmp_path / "clash.py").write_text(
        "from runners.samplers.base import Settings, sampler\n"
        "class Clash(Settings):\n    tokens: int = 1\n"
        "sampler('clash', Clash)(lambda canvas, settings: None)\n"
    )
    try:
        with pytest.raises(InputError, match=r"space\.yaml:5: .*parameter 'tokens'.*Rename"):
            load(HEAD + "  clash: {}\nplugins: [clash.py]")
    finally:
        SAMPLERS._entries.pop("clash", None)


def test_combinations_that_cannot_run_are_left_out_and_counted(load):
    domain = load(HEAD + "    block_size: [8, 24]\n    threshold: [0.5, 0.9]").domain()
    assert len(domain.points) == 2
    assert domain.left_out == {"block_size 24 does not divide gen_length 64.": 2}
    with pytest.raises(InputError, match=r"space\.yaml:4: .*No combination can run"):
        load(HEAD + "    block_size: [7, 24]").domain()


def test_many_reasons_for_leaving_out_are_summed_up(load):
    sizes = "    block_size: [8, 3, 5, 6, 7, 9]\n    threshold: [0.5, 0.9]"
    assert load(HEAD + sizes).domain().why_left_out() == [
        *(f"2, as block_size {size} does not divide gen_length 64." for size in (3, 5, 6)),
        "4 more, for 2 other reasons.",
    ]


def test_ranges(load):
    def values(axis):
        name = axis.split(":")[0]
        return [point.parameters[name] for point in load(f"{HEAD}    {axis}").domain().points]

    assert values("threshold: {low: 0.1, high: 0.35, step: 0.1}") == [0.1, 0.2, 0.3]
    assert values("block_size: {low: 2, high: 8}") == [2, 4, 8]
    drawn = values("threshold: {low: 0.01, high: 1, log: true}")
    assert 0.01 <= min(drawn) < 0.011 < 0.99 < max(drawn) <= 1
    assert sum(value < 0.1 for value in drawn) / len(drawn) == pytest.approx(0.5, abs=0.05)


def test_extends_merges_and_paths_follow_the_file_that_names_them(load, tmp_path):
    (tmp_path / "base").mkdir()
    (tmp_path / "base" / "questions.jsonl").touch()
    parent = CLEAN.replace("arithmetic", "{name: gsm8k, data: questions.jsonl}")
    (tmp_path / "base" / "parent.yaml").write_text(parent + "  llada:\nname: parent\n")
    child = "extends: base/parent.yaml\ntask: {shots: 2}\n"
    child += "samplers:\n  scan: {threshold: 0.7}\n  llada: null"
    space = load(child)
    assert (space.name, space.size) == ("space", 4)
    assert (space.task.data, space.task.shots) == (tmp_path / "base" / "questions.jsonl", 2)


def test_overrides(load, tmp_path, monkeypatch):
    (tmp_path / "work" / "weights").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "work")
    overrides = ["samplers.scan.threshold=[0.2, 0.3, 0.4]", "task.gen_length=32", "model=weights"]
    space = load(CLEAN, *overrides, "model.dtype=bfloat16")
    assert (space.model.path, space.model.dtype) == (str(tmp_path / "work" / "weights"), "bfloat16")
    assert [p.parameters["gen_length"] for p in space.domain().points] == [32] * 12
    assert not load_space("prefix_scan_arithmetic", ["baselines={}"]).baselines
    assert len(load_space("prefix_scan_arithmetic", ["baselines.Fast-dLLM=null"]).baselines) == 1
    with pytest.raises(InputError, match=r"--set: search\.trails: .*Did you mean 'trials'"):
        load(CLEAN, "search.trails=3")
    with pytest.raises(InputError, match="KEY=VALUE"):
        load(CLEAN, "search.trials")


@pytest.mark.parametrize("limit", [480, 700, 1500, 2500])
def test_confirmation_is_reserved_inside_max_decodes(limit):
    space = load_space("prefix_scan_arithmetic", [f"search.max_decodes={limit}"])
    budget = allocate_budget(space, space.domain(), expected_size(space))
    assert budget.search + budget.baselines + budget.confirmation + budget.proof <= limit
    assert budget.search >= 32
    assert budget.confirmation == budget.finalists * 128 > 0


def test_a_budget_too_small_to_confirm_anything_is_refused():
    space = load_space("prefix_scan_arithmetic", ["search.max_decodes=479"])
    with pytest.raises(InputError, match="take 480"):
        describe_cost(space)


def test_another_task_inherits_only_the_options_that_it_has(load):
    space = load("extends: prefix_scan\ntask: {name: arithmetic}\n")
    assert (space.task_name, space.task.problems) == ("arithmetic", 1000)
