"""Small seeded models of pictures and text, in the layouts of the real repositories."""

import pytest

from support.tokenizers import write_bert_tokenizer, write_roberta_tokenizer

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

LAYERS = {
    **{"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2},
    **{"num_attention_heads": 2, "initializer_range": 0.2},
}
SEEING = LAYERS | {"image_size": 24, "patch_size": 4}
# Like the real ones, it reads only lists of parts.
TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {% for part in message.content %}"
    "{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def _saved(folder, class_name, processor, **config):
    torch.manual_seed(0)
    kind = getattr(transformers, class_name)
    model = kind(kind.config_class(**config)).eval()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


def _tokenizer_and_llama(folder):
    write_roberta_tokenizer(folder)
    tokenizer = transformers.RobertaTokenizer.from_pretrained(folder)
    special = ["<image>", "<fake_token_around_image>", "<end_of_utterance>", "<global-img>"]
    tokenizer.add_special_tokens({"additional_special_tokens": special})
    text = {"model_type": "llama", "vocab_size": len(tokenizer), "num_key_value_heads": 1}
    return tokenizer, LAYERS | text | {"pad_token_id": 1}


def save_idefics(folder, class_name="Idefics3ForConditionalGeneration"):
    tokenizer, text = _tokenizer_and_llama(folder)
    sizes = {"size": {"longest_edge": 72}, "max_image_size": {"longest_edge": 24}}
    pictures = transformers.Idefics3ImageProcessorPil(**sizes)
    processor = transformers.Idefics3Processor(pictures, tokenizer, 9, chat_template=TEMPLATE)
    config = {"text_config": text, "vision_config": SEEING, "scale_factor": 2, "pad_token_id": 1}
    return _saved(folder, class_name, processor, image_token_id=processor.image_token_id, **config)


def save_llava(folder, **picture_settings):
    tokenizer, text = _tokenizer_and_llama(folder)
    sizes = {"size": {"shortest_edge": 24}, "crop_size": 24}
    pictures = transformers.LlavaImageProcessorPil(**sizes, **picture_settings)
    processor = transformers.LlavaProcessor(
        pictures, tokenizer, 4, "default", TEMPLATE, num_additional_image_tokens=1
    )
    config = {"text_config": text, "vision_config": SEEING | {"model_type": "clip_vision_model"}}
    config["image_token_index"] = processor.image_token_id
    return _saved(folder, "LlavaForConditionalGeneration", processor, **config)


def save_dual_encoder(folder, class_name):
    """Tokenizers have tests of their own, so one stands in for all."""
    is_siglip = class_name == "SiglipModel"
    size = write_bert_tokenizer(folder)
    names = {"model_input_names": ["input_ids"]} if is_siglip else {}
    tokenizer = transformers.BertTokenizer.from_pretrained(folder, model_max_length=64, **names)
    if is_siglip:
        pictures = transformers.SiglipImageProcessorPil(size={"height": 24, "width": 24})
    else:
        pictures = transformers.CLIPImageProcessorPil(size={"shortest_edge": 24}, crop_size=24)
    text = LAYERS | {"vocab_size": size, "max_position_embeddings": 77, "pad_token_id": 0}
    text |= {"bos_token_id": tokenizer.cls_token_id, "eos_token_id": tokenizer.sep_token_id}
    tokenizer.save_pretrained(folder)
    model, _ = _saved(folder, class_name, pictures, text_config=text, vision_config=SEEING)
    if is_siglip:
        model.logit_scale.data.fill_(2.5)
        model.logit_bias.data.fill_(-1.0)
        model.save_pretrained(folder)
    return model, pictures, tokenizer
