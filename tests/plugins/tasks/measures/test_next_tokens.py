"""torch's own logits give the right divergence."""

import copy
from dataclasses import replace

import pytest

from support.generation import decoder_only, seeded, torch, transformers
from support.tokenizers import write_roberta_tokenizer
from zoo.plugin import Item
from zoo_plugins.tasks.measures.generation import NextTokens

PROMPT, WRITTEN = "The cat sat on", " a mat , the cat"
ITEM = Item(texts=(PROMPT,))


@pytest.mark.parametrize("cached", [True, False])
def test_both_read_the_first_models_text(tmp_path, cached):
    write_roberta_tokenizer(assets := tmp_path / "assets")
    tokenizer = transformers.AutoTokenizer.from_pretrained(assets, tokenizer_type="roberta")
    sizes = {"n_layer": 1, "n_embd": 16, "n_head": 2, "initializer_range": 0.3}
    first = seeded("AutoModelForCausalLM", "gpt2", vocab_size=len(tokenizer), **sizes)
    first.config.save_pretrained(assets)
    second = copy.deepcopy(first)
    for weight in second.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    contexts = [decoder_only(tmp_path, each, cached=cached).context for each in (first, second)]
    measure = NextTokens()
    lead = measure.observe(contexts[0], ITEM, WRITTEN, None)
    following = measure.observe(contexts[1], ITEM, "its own text", lead)
    figures = {f.name: f.values[0] for f in measure.compare([lead], [following]).figures}

    assert tokenizer.decode(lead.tokens, skip_special_tokens=True) == PROMPT + WRITTEN
    places = len(tokenizer(PROMPT + WRITTEN, add_special_tokens=False).input_ids)
    ids = torch.tensor([lead.tokens])
    p, q = (m(ids).logits[0, -places:].detach().log_softmax(-1) for m in (first, second))
    assert figures == {
        "same_next_token": pytest.approx((p.argmax(1) == q.argmax(1)).float().mean().item()),
        "kl_divergence": pytest.approx((p.exp() * (p - q)).sum(1).mean().item(), rel=0.03),
        "same_text": False,
    }
    foreign = measure.observe(contexts[1], ITEM, WRITTEN, replace(lead, tokens=[0]))
    assert measure.compare([lead], [foreign]).figures[0].name == "same_words"
