import numpy as np
from PIL import Image

from support.generation import IDS, LOGITS, predictor, seeded, torch, transformers
from support.tokenizers import write_json, write_roberta_tokenizer
from zoo._types.model import GraphInfo, TensorInfo


def test_a_picture_is_described_as_generate_describes_it(tmp_path):
    size = write_roberta_tokenizer(assets := tmp_path / "assets")
    write_json(assets / "tokenizer_config.json", {"tokenizer_class": "RobertaTokenizer"})
    seeing = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}
    writing = {"d_model": 16, "decoder_layers": 1, "decoder_attention_heads": 2, "init_std": 0.5}
    original = transformers.VisionEncoderDecoderModel(
        encoder=seeded("AutoModel", "vit", **seeing),
        decoder=seeded("AutoModelForCausalLM", "trocr", vocab_size=size, **writing),
    ).eval()
    original.config.save_pretrained(assets)  # Its tokens are in the decoder's section.
    processor = transformers.ViTImageProcessorPil(size={"height": 32, "width": 32})
    processor.save_pretrained(assets)
    hidden = TensorInfo("encoder_hidden_states", "float32")
    graphs = [
        GraphInfo("encoder", "", (TensorInfo("pixel_values", "float32", (1, 3, 32, 32)),), ()),
        GraphInfo("decoder", "", (IDS, hidden), (LOGITS,)),
    ]

    def run(graph, inputs):
        if graph == "encoder":
            return {"last_hidden_state": original.encoder(**inputs).last_hidden_state}
        return {"logits": original.decoder(**inputs).logits}

    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8))
    pixels = torch.tensor(np.array(processor(picture)["pixel_values"]))
    tokens = original.generate(pixels, max_new_tokens=8, decoder_start_token_id=2)[0]
    expected = transformers.AutoTokenizer.from_pretrained(assets).decode(tokens[1:])
    ours = predictor(tmp_path, "image-to-text", graphs, run)
    assert ours.predict(image=picture, max_new_tokens=8) == expected
