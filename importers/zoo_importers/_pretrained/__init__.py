"""Reading what `save_pretrained` writes, without torch."""
