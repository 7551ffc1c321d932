import re
from pathlib import Path

import jsonschema
import pytest

import vecsim
from tests.scenarios import ROOT, URBAN, make_random_scenario
from vecsim.scenario.files import save_scenario
from vecsim.scenario.json_schema import build_json_schema
from vecsim.scenario.readers.yaml_text import read_document

TEXT = URBAN.read_text()
EXAMPLES = sorted((ROOT / "scenarios").glob("*.yaml"))


def load_text(content):
    Path("s.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    return vecsim.load("s.yaml")


def edit_urban(old, new):
    assert old in TEXT
    return TEXT.replace(old, new, 1)


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n"),
        f"---\n{TEXT}\n\n...\n",
        edit_urban("epsilon: 0.01", "epsilon: 1e-2"),
        edit_urban("27 Mbit/s", "27 Mbps"),
        edit_urban("27 Mbit/s", "27000 kbps"),
        edit_urban("40 kbit", "5 kB"),
        edit_urban("30 ms", "0.03s"),
        edit_urban("4 GHz", "4e9 Hz"),
        edit_urban("4 GHz", "4\N{NO-BREAK SPACE}ghz"),
        edit_urban("execution: per_core", "Execution: PER_CORE"),
        edit_urban("deadline: 30 ms", "deadline: &late 30 ms").replace("deadline: 30 ms", "deadline: *late"),
        edit_urban("game: {", "game: &game {").replace("260, deadline: 30 ms, epsilon: 0.01", "260, <<: *game"),
    ],
    ids=range(14),
)
def test_equivalent_spellings_load_equal_scenarios(content):
    assert load_text(content) == vecsim.load(URBAN)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seed: 1", "sead: 1", r":7: sead: .*Did you mean 'seed'"),
        ("seed: 1", "seed: 1\nseed: 2", r":8: seed: .*repeated from line 7"),
        ("deadline: 30 ms", "deadline: 30", r":13: tasks.game.deadline: 30 has no unit\. Add"),
        ("20 MHz", "20 ms", r":19: links.mmwave.bandwidth: 'ms' is not a unit .* MHz"),
        ("51 dB", "51", r":20: links.mmwave.sinr: .*dB"),
        ("nakagami_m: 2", "nakagami_m: .nan", r":23: links.mmwave.nakagami_m: .*not a number"),
        ("kappa: 1e-27", "kappa: .inf", r":35: server.kappa: "),
        ("kappa: 1e-27", "kappa: 1e999", r":35: server.kappa: .*finite"),
        ("count: 60", "count: true", r":10: vehicles.count: true is not a number"),
        ("count: 60", "count: 2.5", r":10: vehicles.count: .*whole"),
        ("count: 60", "count: 10000000000", r":10: vehicles.count: .*limit"),
        ("12 kbit", "-12 kbit", r":13: tasks.game.size: .*negative"),
        ("mmwave: 0.55", "mmwave: 0.65", r":44: controller.split: .*add up to 1.1"),
        ("game: 0.26", "game: 0.96", r":43: controller.cpu: .*add up to 1.39"),
        ("game: 0.26", "gaem: 0.26", r":43: controller.cpu.gaem: .*Did you mean 'game'"),
        ("cv2i: 0.17", "wifi: 0.17", r":44: controller.split.wifi: there is no link"),
        ("warmup: 1 s", "warmup: 4 min", r":5: warmup: .*Shorten"),
        ("slot: 5 ms", "slot: 1,5 ms", r":6: slot: .*point for decimals"),
        ("deadline: 30 ms", "deadline: 1,5 ms", r":13: tasks.game.5 ms: .*decimals with a point"),
        ("seed: 1", "seed: !!python/object/apply:os.system [ls]", r":7: seed: the tag"),
        ("seed: 1", "seed:\N{NO-BREAK SPACE}1", r":\d+: .*no-break space"),
        ("  count: 60", "\tcount: 60", r":10: .*spaces, not tabs"),
    ],
)
def test_error_names_the_line_key_and_fix(old, new, message):
    with pytest.raises(vecsim.InputError, match=rf"s\.yaml{message}"):
        load_text(edit_urban(old, new))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("# nothing\n", "empty"),
        (b"\x89PNG\r\n\x1a\n\x00\xff", "not YAML text"),
        ("#" * 2**20, "over the limit of 512 KiB"),
        ("a: " + "[" * 1000, "nesting is over the limit"),
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
            "aliases expanded",
        ),
        (edit_urban("tasks:", "tasks:" + "".join(f"\n  t{n}: {{}}" for n in range(300))), "303 task types"),
    ],
    ids=range(7),
)
def test_malformed_file_is_refused(content, message):
    with pytest.raises(vecsim.InputError, match=message):
        load_text(content)


def test_directory_is_refused():
    with pytest.raises(vecsim.InputError, match="this is a directory"):
        vecsim.load(".")


@pytest.mark.parametrize("name", ["no", "null", "007", "1e3", "a.b", "*"])
def test_any_type_name_stays_text(name):
    scenario = load_text(TEXT.replace("game:", f"{name if name != '*' else repr(name)}:"))
    save_scenario(scenario, Path())
    assert vecsim.load("scenario.yaml").type_names == (name, "vr", "ar")
    assert scenario.replace({f"tasks.{name}.rate": "1/s"}).tasks[name].rate == 1


def test_change_does_not_modify_an_aliased_node():
    scenario = load_text(re.sub(r"  ar: .*", "  ar: *vr", edit_urban("vr:   {", "vr: &vr {")))
    assert scenario.replace({"tasks.vr.rate": "1/s"}).per_type("rate").tolist() == [30, 1, 10]


def test_wildcard_changes_every_type():
    assert vecsim.load(URBAN, {"tasks.*.epsilon": 1e-6}).per_type("epsilon").tolist() == [1e-6] * 3


def test_the_mean_access_delay_can_follow_the_rate():
    delay = {"distribution": "pareto", "shape": 2, "mean": {"u": "54 ms", "exponent": 1}}
    scenario = vecsim.load(URBAN, {"links.dsrc.access_delay": delay})
    assert scenario.links.dsrc.access_delay.average == pytest.approx(0.002)


@pytest.mark.parametrize("seed", range(20))
def test_a_saved_scenario_loads_to_the_same_values(seed):
    save_scenario(scenario := make_random_scenario(seed), Path())
    assert vecsim.load("scenario.yaml").tasks == scenario.tasks
    assert vecsim.load("scenario.yaml") == scenario


def test_examples_satisfy_the_json_schema():
    schema = build_json_schema()
    for example in EXAMPLES:
        jsonschema.validate(read_document(example).data, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(read_document(URBAN).data | {"duration": 60}, schema)
    links = {"wifi": {"model": "queue", "rate": "1 Mbit/s"}, "mine": {"model": "plugin", "option": 1}}
    jsonschema.validate(read_document(URBAN).data | {"links": links}, schema)
    for link in {"rate": "1 Mbit/s"}, {"model": "queue", "rate": "1 Mbit/s", "attempts": 3}:
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(read_document(URBAN).data | {"links": {"wifi": link}}, schema)
