"""Small seeded models of each kind, against transformers called here in the plain way."""

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest

from support.checkpoint_imports import request_for, write_json
from support.checkpoints import save_checkpoint, seeded_model
from support.tokenizers import write_bert_tokenizer
from zoo import Zoo, ZooError
from zoo.plugin import DimRange
from zoo_importers.transformers.importer import TransformersImporter

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

LAYERS = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
SEQ2SEQ = {
    "vocab_size": 99,
    "d_model": 16,
    **dict.fromkeys(("encoder_layers", "decoder_layers"), 1),
    **dict.fromkeys(("encoder_attention_heads", "decoder_attention_heads"), 2),
    **dict.fromkeys(("encoder_ffn_dim", "decoder_ffn_dim"), 24),
    "init_std": 0.3,
}
SPARSE = {"block_size": 4, "num_random_blocks": 1, "max_position_embeddings": 64}
SPLIT_EXPERTS = {"num_key_value_heads": 2, "kv_channels": 8, "intermediate_size": 24}
LOOPED_EXPERTS = {
    "attn_config": {"rope_theta": 1e4, "clip_qkv": 8},
    "ffn_config": {"hidden_size": 16, "ffn_hidden_size": 24, "moe_num_experts": 24},
    "initializer_range": 0.3,
}
MAMBA2 = {
    **{"hidden_size": 16, "num_hidden_layers": 1, "num_heads": 4, "head_dim": 8, "n_groups": 2},
    **{"state_size": 4, "chunk_size": 8, "initializer_range": 0.5},
}
HYBRID = LAYERS | {"num_hidden_layers": 2, "num_key_value_heads": 1, "intermediate_size": 24}
DELTA_RULE = {
    "layer_types": ["linear_attention", "full_attention"],
    **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), 8),
    **{"linear_num_key_heads": 1, "linear_num_value_heads": 2, "initializer_range": 0.3},
}


def built(class_name, **config):
    torch.manual_seed(0)
    model_class = getattr(transformers, class_name)
    return model_class(model_class.config_class(**config)).eval()


class Imported:
    def __init__(self, model, folder, **fields):
        if model is not None:
            model.save_pretrained(folder)
        self.importer, self.request = TransformersImporter(), request_for(folder, **fields)
        self.request.scratch.mkdir(exist_ok=True)
        self.plan = self.importer.inspect(self.request)
        self.conversion = self.importer.convert(self.request, self.plan)
        self.graphs = self.conversion.graphs

    def shapes(self, graph="model"):
        inputs = self.graphs[graph].model.graph.inputs
        return {x.name: [d if isinstance(d, int) else d.value for d in x.shape] for x in inputs}

    def run(self, graph="model", **inputs):
        """A past that is not given is empty."""
        proto = ir.to_proto(self.graphs[graph].model).SerializeToString()
        session = onnxruntime.InferenceSession(proto)
        batch = len(next(iter(inputs.values())))
        feed = {
            name: np.asarray(inputs[name])
            if name in inputs
            else np.zeros([{"batch": batch, "past_sequence": 0}.get(d, d) for d in shape], "f4")
            for name, shape in self.shapes(graph).items()
        }
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(None, feed), strict=True))

    def original(self):
        return self.importer.original(self.request, self.plan, "model")


def text(batch=3, length=17):
    ids = torch.randint(3, 99, (batch, length), generator=torch.Generator().manual_seed(1))
    mask = torch.ones_like(ids)
    mask[1:, length - 4 :] = 0
    return {"input_ids": ids, "attention_mask": mask}


def past_from(outputs):
    return {name.replace("present", "past_key_values"): x for name, x in outputs.items()}


def assert_close(actual, expected):
    expected = expected.detach().numpy()
    np.testing.assert_allclose(actual, expected, atol=2e-4 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("model_type", "task", "output"),
    [
        ("mpnet", "question-answering", "end_logits"),
        ("electra", "token-classification", "logits"),
        ("fnet", "fill-mask", "logits"),
    ],
)
def test_an_encoder_holds_at_another_size(model_type, task, output, tmp_path):
    model = seeded_model(model_type, task, num_hidden_layers=1)
    imported, inputs = Imported(model, tmp_path), text()
    if "token_type_ids" in imported.shapes():
        inputs["token_type_ids"] = inputs["input_ids"] % 2
    assert imported.plan.task == task
    assert_close(imported.run(**inputs)[output], model(**inputs)[output])


def test_a_sentence_model_gets_its_pooling_and_a_tokenizer_json(tmp_path):
    model = seeded_model("mpnet", "feature-extraction", num_hidden_layers=1)
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
    modules = [{"path": p, "type": f"sentence_transformers.models.{k}"} for p, k in kinds.items()]
    write_json(tmp_path / "modules.json", modules)
    write_json(tmp_path / "1_Pooling/config.json", {"pooling_mode_mean_tokens": True})
    write_bert_tokenizer(tmp_path)
    imported, inputs = Imported(model, tmp_path), text()
    sums = (model(**inputs)[0] * inputs["attention_mask"][..., None]).sum(1)
    expected = sums / sums.norm(dim=1, keepdim=True)
    assert_close(imported.run(**inputs)["sentence_embedding"], expected)
    assert imported.graphs["model"].dims["sequence"] == DimRange(1, 62)
    assert b"WordPiece" in imported.conversion.assets["tokenizer.json"]


def test_a_decoder_with_experts_and_a_window_goes_step_by_step(tmp_path):
    sizes = {"num_key_value_heads": 2, "num_local_experts": 32, "sliding_window": 20}
    model = seeded_model("mixtral", "text-generation", **sizes, initializer_range=0.3)
    imported, inputs = Imported(model, tmp_path), text(2, 30)
    ids, mask = inputs["input_ids"], inputs["attention_mask"].flip(1)
    prompt = imported.run(input_ids=ids[:, :-1], attention_mask=mask[:, :-1])
    step = imported.run(input_ids=ids[:, -1:], attention_mask=mask, **past_from(prompt))
    assert_close(step["logits"][:, 0], generated_logits(model, ids, mask))
    assert 20 in imported.graphs["model"].thresholds["total_sequence"]


def generated_logits(model, ids, mask):
    options = {"output_logits": True, "return_dict_in_generate": True, "pad_token_id": 1}
    return model.generate(ids, attention_mask=mask, max_new_tokens=1, **options).logits[0]


def test_learnt_positions_follow_the_mask_as_in_generate(tmp_path):
    sizes = {"hidden_size": 16, "num_layers": 1, "num_heads": 2, "initializer_range": 0.3}
    model = built("GPTNeoForCausalLM", vocab_size=99, attention_types=[[["global"], 1]], **sizes)
    imported, inputs = Imported(model, tmp_path), text()
    assert_close(imported.run(**inputs)["logits"], model(**inputs).logits)
    ids, mask = inputs["input_ids"], inputs["attention_mask"].flip(1)
    expected = generated_logits(model, ids, mask)
    assert_close(imported.run(input_ids=ids, attention_mask=mask)["logits"][:, -1], expected)
    prompt = imported.run(input_ids=ids[:, :-1], attention_mask=mask[:, :-1])
    step = imported.run(input_ids=ids[:, -1:], attention_mask=mask, **past_from(prompt))
    assert_close(step["logits"][:, 0], expected)


def test_a_decoder_that_does_not_count_from_zero_keeps_its_own_positions(tmp_path):
    model = built("RobertaForCausalLM", vocab_size=99, is_decoder=True, **LAYERS)
    imported, inputs = Imported(model, tmp_path), text()
    assert_close(imported.run(**inputs)["logits"], model(**inputs).logits)


@pytest.mark.parametrize(
    ("class_name", "config"),
    [
        ("MambaForCausalLM", {"hidden_size": 16, "num_hidden_layers": 1, "initializer_range": 0.5}),
        ("Mamba2ForCausalLM", MAMBA2),
        ("RwkvForCausalLM", {"hidden_size": 16, "num_hidden_layers": 2}),
        ("RecurrentGemmaForCausalLM", HYBRID | {"block_types": ["recurrent", "attention"]}),
        ("Qwen3_5ForCausalLM", HYBRID | DELTA_RULE),
    ],
)
def test_a_recurrent_decoder_carries_its_state_through_any_steps(class_name, config, tmp_path):
    model = built(class_name, vocab_size=99, **config)
    imported, ids = Imported(model, tmp_path), text(3, 25)["input_ids"]
    assert "past_key_values.0.recurrent_state" in imported.shapes()
    expected, original, past = model(ids, use_cache=False).logits, imported.original(), {}
    for new in (slice(0, 2), slice(2, 3), slice(3, 24), slice(24, 25)):
        inputs = {"input_ids": ids[:, new].numpy(), "attention_mask": np.ones((3, new.stop), "i8")}
        outputs = imported.run(**inputs, **past)
        assert_close(outputs.pop("logits"), expected[:, new])
        assert_close(original.run(inputs | past)["logits"], expected[:, new])
        past = past_from(outputs)


def test_an_expert_that_no_token_chose_is_not_computed(tmp_path):
    sizes = {"num_key_value_heads": 2, "num_local_experts": 8, "num_hidden_layers": 1}
    model = seeded_model("mixtral", "text-generation", **sizes)
    inputs, chosen = text(1, 2), []
    experts = model.model.layers[0].mlp.experts
    with experts.register_forward_pre_hook(lambda _, given: chosen.extend(given[1].flatten())):
        expected = model(**inputs).logits
    graph = (imported := Imported(model, tmp_path)).graphs["model"].model.graph
    for idle in set(range(8)) - set(map(int, chosen)):
        matrix = graph.initializers[f"model.model.layers.0.mlp.experts.down_proj.{idle}"]
        matrix.const_value = ir.tensor(np.full(matrix.shape.numpy(), np.nan, "f4"))
    assert_close(imported.run(**inputs)["logits"], expected)


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("T5", {}),
        ("SwitchTransformers", {"num_experts": 12, "num_sparse_encoder_layers": 1}),
    ],
)
def test_an_encoder_decoder_goes_step_by_step(family, config, tmp_path):
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2, **config}
    model = built(f"{family}ForConditionalGeneration", vocab_size=99, num_decoder_layers=1, **sizes)
    imported, inputs, answer = Imported(model, tmp_path), text(), text(3, 5)["input_ids"]
    encoded = imported.run("encoder", **inputs)
    context = past_from(encoded) | {
        "encoder_hidden_states": encoded["last_hidden_state"],
        "encoder_attention_mask": inputs["attention_mask"],
    }
    start = imported.run("decoder", input_ids=answer[:, :-1], **context)
    step = imported.run("decoder", input_ids=answer[:, -1:], **context, **past_from(start))
    assert_close(step["logits"], model(**inputs, decoder_input_ids=answer).logits[:, -1:])


def test_barts_classifier_reads_each_rows_last_end_token(tmp_path):
    labels = dict(enumerate(["contradiction", "neutral", "entailment"]))
    model = built("BartForSequenceClassification", **SEQ2SEQ, id2label=labels)
    imported, inputs = Imported(model, tmp_path), text(2)
    inputs["input_ids"][0, [5, 6, 16]] = inputs["input_ids"][1, 12] = model.config.eos_token_id
    rows = [model(**{name: x[row, None] for name, x in inputs.items()}).logits for row in (0, 1)]
    assert_close(imported.run(**inputs)["logits"], torch.cat(rows))
    assert imported.plan.task == "zero-shot-classification"
    assert imported.conversion.labels == list(labels.values())


def test_a_picture_size_is_free_only_where_the_model_allows(tmp_path):
    vit = built("ViTForImageClassification", **LAYERS, image_size=24, patch_size=8)
    assert Imported(vit, tmp_path / "vit").shapes() == {"pixel_values": ["batch", 3, 24, 24]}
    resnet = built("ResNetForImageClassification", hidden_sizes=[8, 16], depths=[1, 1])
    pixels = torch.randn(3, 3, 45, 70)
    logits = Imported(resnet, tmp_path / "resnet").run(pixel_values=pixels)["logits"]
    assert_close(logits, resnet(pixels).logits)


def test_a_waveform_needs_one_frame_of_samples(tmp_path):
    convolutions = {"conv_dim": [8, 8], "conv_kernel": [10, 3], "conv_stride": [5, 2]}
    model = built("Wav2Vec2ForCTC", **LAYERS, **convolutions, num_conv_pos_embeddings=4)
    imported, sound = Imported(model, tmp_path), torch.randn(1, 333)
    assert imported.graphs["model"].dims["samples"] == DimRange(20)
    assert_close(imported.run(input_values=sound)["logits"], model(sound).logits)


def test_the_original_stays_sparse_after_a_short_input(tmp_path):
    model, inputs = seeded_model("big_bird", **SPARSE, num_hidden_layers=1), text(1, 64)
    original = Imported(model, tmp_path).original()
    original.run({name: x.numpy() for name, x in text(1, 5).items()})
    logits = original.run({name: x.numpy() for name, x in inputs.items()})["logits"]
    assert_close(logits, model(**inputs).logits)


def test_big_bird_is_verified_with_full_and_with_sparse_attention(tmp_path):
    zoo = Zoo()
    folder = save_checkpoint(tmp_path, "big_bird", **SPARSE, num_hidden_layers=1)
    model = zoo.import_model(folder)
    assert (model.importer, model.verification.status) == ("transformers", "verified")
    assert model.graphs[0].dims["sequence"] == DimRange(1, 64)
    with zoo.session(model) as session:
        for length in (28, 29, 50):  # It turns sparse above seven blocks.
            inputs = text(2, length)
            logits = session.run({name: x.numpy() for name, x in inputs.items()})["logits"]
            fresh = transformers.AutoModelForMaskedLM.from_pretrained(folder)
            assert_close(logits, fresh(**inputs).logits)


@pytest.mark.parametrize(
    ("class_name", "config"),
    [
        ("JetMoeForCausalLM", {"hidden_size": 16, "num_hidden_layers": 1, **SPLIT_EXPERTS}),
        ("DbrxForCausalLM", {"d_model": 16, "n_layers": 1, "n_heads": 2, **LOOPED_EXPERTS}),
        ("RecurrentGemmaForCausalLM", {**LAYERS, "num_hidden_layers": 3, "intermediate_size": 24}),
    ],
    ids=["counts of tokens", "idle experts", "gated recurrence"],
)
def test_a_decoders_own_loop_holds_for_other_tokens(class_name, config, tmp_path):
    model = built(class_name, vocab_size=99, **config)
    imported, inputs = Imported(model, tmp_path), text(3, 25)
    assert_close(imported.run(**inputs)["logits"], model(**inputs, use_cache=False).logits)


def test_a_head_that_the_files_lack_is_named(tmp_path):
    with pytest.raises(ZooError, match=r"needs weights .*qa_outputs\.bias"):
        Imported(seeded_model("mpnet"), tmp_path, task="question-answering")


def test_a_layer_that_the_config_lacks_is_named(tmp_path):
    model = seeded_model("mpnet")
    model.config.num_hidden_layers = 1
    with pytest.raises(ZooError, match=r"no place .*encoder\.layer\.1\."):
        Imported(model, tmp_path)


def test_own_code_runs_with_trust(tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", tmp_path / "code")
    monkeypatch.syspath_prepend(tmp_path / "code")
    folder, table = tmp_path / "model", torch.randn(99, 4)
    auto_map = {"AutoConfig": "bag.BagConfig", "AutoModel": "bag.Bag"}
    config = {"model_type": "bag", "vocab_size": 99, "architectures": ["Bag"], "auto_map": auto_map}
    write_json(folder / "config.json", config)
    torch.save({"table.weight": table}, folder / "pytorch_model.bin")
    (folder / "bag.py").write_text("""
import torch
from transformers import PreTrainedConfig, PreTrainedModel

class BagConfig(PreTrainedConfig):
    model_type = "bag"

class Bag(PreTrainedModel):
    config_class = BagConfig

    def __init__(self, config):
        super().__init__(config)
        self.table = torch.nn.Embedding(config.vocab_size, 4)
        self.post_init()

    def forward(self, input_ids):
        return self.table(input_ids).cumsum(1)
""")
    ids = text()["input_ids"]
    outputs = Imported(None, folder, trusted_explicitly=True).run(input_ids=ids)
    assert_close(outputs["last_hidden_state"], table[ids].cumsum(1))
