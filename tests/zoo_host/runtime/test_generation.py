"""A decoder with the inputs of optimum's merged graphs, from the import to the terminal."""

import numpy as np
import onnx
import onnx.parser
import pytest

from support import command_line
from support.tokenizers import write_json, write_roberta_tokenizer
from zoo import Zoo, ZooError
from zoo_plugins.tasks.tokenization.loading import load_tokenizer

SCRIPT = "Hello 東京\n\tand \x1b[2J😀 world"
# It recites a script. Its place there is the cache's length, which has to agree with the rest.
RECITER = """
<ir_version: 8, opset_import: ["": 17]>
g (int64[batch_size, sequence_length] input_ids, int64[batch_size, total] attention_mask,
   int64[batch_size, sequence_length] position_ids, bool[1] use_cache_branch,
   float[batch_size, 1, past_sequence_length, 1] "past_key_values.0.key")
=> (float[batch_size, sequence_length, V] logits, float[batch_size, 1, total, 1] "present.0.key")
<int64[2] axes = {1, 3}>
{
    ids = Cast <to = 1> (input_ids)
    new = Unsqueeze (ids, axes)
    "present.0.key" = Concat <axis = 2> ("past_key_values.0.key", new)
    cached = Shape <start = 2, end = 3> ("past_key_values.0.key")
    length = Shape <start = 2, end = 3> ("present.0.key")
    masked = Shape <start = 1> (attention_mask)
    has_past = Cast <to = 9> (cached)
    flag_fits = Equal (has_past, use_cache_branch)
    mask_fits = Equal (length, masked)
    fits = And (flag_fits, mask_fits)
    factor = Cast <to = 7> (fits)
    places = Mul (position_ids, factor)
    logits = Gather (script, places)
}"""


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    folder, home = tmp_path_factory.mktemp("reciter"), tmp_path_factory.mktemp("home")
    size = write_roberta_tokenizer(folder)
    write_json(folder / "config.json", config := {"model_type": "gpt2", "eos_token_id": size})
    tokens = load_tokenizer(folder, config).codec.encode(SCRIPT + "<|endoftext|>" + "x" * 200)
    graph = onnx.parser.parse_model(RECITER)
    script = np.eye(size + 1, dtype=np.float32)[tokens]
    graph.graph.initializer.append(onnx.numpy_helper.from_array(script, "script"))
    onnx.save(graph, folder / "decoder_model_merged.onnx")
    zoo = Zoo(home=home)
    zoo.import_model(folder, name="reciter", task="text-generation", verify=False)
    return zoo, {"ZOO_HOME": str(home)}


@pytest.mark.parametrize("isolated", [False, True])
def test_a_session_streams_and_survives_a_reader_that_leaves(imported, isolated):
    def leave(piece):
        raise InterruptedError

    pieces = []
    with imported[0].session("reciter", isolated=isolated) as session:
        with pytest.raises(InterruptedError):
            session.predict(text="a", on_text=leave)
        assert session.predict(text="a", on_text=pieces.append) == SCRIPT
        assert session.predict(text="a", max_new_tokens=2) == "He"
    assert "".join(pieces) == SCRIPT
    assert "東" in pieces


def test_the_cache_may_be_left_out(imported):
    inputs = {"input_ids": [[5, 6]] * 3, "attention_mask": [[1, 1]] * 3}
    with imported[0].session("reciter") as session:
        outputs = session.run(inputs | {"position_ids": [[0, 1]] * 3})
    assert outputs["present.0.key"].tolist() == [[[[5], [6]]]] * 3


def test_the_terminal_gets_the_text_with_its_controls_spelled_out(imported):
    done = command_line.zoo("run", "reciter", "--text", "a", env=imported[1])
    assert done.out == "Hello 東京\n\tand \\x1b[2J😀 world\n"


def test_json_holds_the_text_as_it_is(imported):
    done = command_line.zoo("run", "reciter", "--text", "a", "--json", env=imported[1])
    assert done.json["result"] == SCRIPT


def test_messages_come_from_a_file_or_from_data(imported, tmp_path):
    zoo, chat = imported[0], [{"role": "user", "content": "abc"}]
    write_json(tmp_path / "chat.json", chat)
    asked = ("run", "reciter", "--messages", tmp_path / "chat.json", "--seed", "0")
    assert "no chat template" in command_line.zoo(*asked, env=imported[1], expect=2).err
    (tmp_path / "chat.json").write_text("[]\n[]\n")
    assert "--data" in command_line.zoo(*asked, env=imported[1], expect=2).err
    with pytest.raises(ZooError, match=r"no item got an answer.*no chat template"):
        zoo.run("reciter", data=[{"messages": chat}], output=tmp_path / "out.npy")
    assert [path.name for path in tmp_path.iterdir()] == ["chat.json"]


def test_the_wrong_kind_of_input_says_what_the_model_takes(imported):
    done = command_line.zoo("run", "reciter", "--audio", "a.wav", env=imported[1], expect=2)
    assert "takes text" in done.err
    assert "--text" in done.err


def test_a_pinned_length_is_named_as_what_prevents_generation(imported):
    zoo = imported[0]
    flags = {"task": "text-generation", "dims": {"sequence_length": 8}, "verify": False}
    zoo.import_model(zoo.model("reciter").source, name="pinned", **flags)
    with zoo.session("pinned") as session, pytest.raises(ZooError, match="takes at least 8"):
        session.predict(text="a")
