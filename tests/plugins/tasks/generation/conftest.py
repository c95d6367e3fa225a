import pytest

from support.tokenizers import write_roberta_tokenizer


@pytest.fixture(scope="session")
def gpt2(tmp_path_factory):
    from support.generation import seeded

    size = write_roberta_tokenizer(tmp_path_factory.mktemp("tokenizer"))
    shape = {"n_layer": 1, "n_head": 2, "n_embd": 16, "n_positions": 64, "initializer_range": 0.2}
    return seeded("AutoModelForCausalLM", "gpt2", vocab_size=size + 1, **shape)


@pytest.fixture(scope="session")
def bart(gpt2):
    from support.generation import seeded

    shape = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "init_std": 0.3}
    shape |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    return seeded("AutoModelForSeq2SeqLM", "bart", vocab_size=gpt2.config.vocab_size - 1, **shape)
