"""A tiny decoder and encoder-decoder, each as zoo runs it and as transformers does."""

from support.generation import IDS, decoder_only, encoder_decoder, transformers
from support.tokenizers import write_json, write_roberta_tokenizer
from zoo._types.model import TensorInfo

PROMPT = "The cat sat on a mat , the cat"


def save(folder, original, **settings):
    write_roberta_tokenizer(assets := folder / "assets")
    original.config.save_pretrained(assets)
    usual = {"eos_token_id": 2, "pad_token_id": 1, "decoder_start_token_id": 2}
    write_json(assets / "generation_config.json", usual | settings)
    return assets


def their_tokens(original, assets, text=PROMPT, **options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(assets)
    original.generation_config = transformers.GenerationConfig.from_pretrained(assets)
    inputs = tokenizer(text, return_tensors="pt")
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": text}]
        inputs = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt"
        )
    tokens = original.generate(**inputs, **options)[0].tolist()
    return tokens[1 if original.config.is_encoder_decoder else inputs["input_ids"].shape[1] :]


def their_text(original, assets, *text, **options):
    tokens = their_tokens(original, assets, *text, **options)
    return transformers.AutoTokenizer.from_pretrained(assets).decode(
        tokens, skip_special_tokens=True
    )


def ours(folder, original, **graph):
    if not original.config.is_encoder_decoder:
        return decoder_only(folder, original, **graph)
    mask = TensorInfo("attention_mask", "int64", IDS.shape)
    return encoder_decoder(folder, original, "summarization", (IDS, mask))
