"""The tokens by which multilingual translators are told their languages, in the order of ids."""

from dataclasses import dataclass

_MBART = """
ar_AR cs_CZ de_DE en_XX es_XX et_EE fi_FI fr_XX gu_IN hi_IN it_IT ja_XX kk_KZ ko_KR lt_LT lv_LV
my_MM ne_NP nl_XX ro_RO ru_RU si_LK tr_TR vi_VN zh_CN
"""
_MBART_FURTHER = """
af_ZA az_AZ bn_IN fa_IR he_IL hr_HR id_ID ka_GE km_KH mk_MK ml_IN mn_MN mr_IN pl_PL ps_AF pt_XX
sv_SE sw_KE ta_IN te_IN th_TH tl_XX uk_UA ur_PK xh_ZA gl_ES sl_SI
"""
_M2M100 = {
    "m2m100": """
        af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu
        ha he hi hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr
        ms my ne nl no ns oc or pa pl ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk
        ur uz vi wo xh yi yo zh zu
    """,
    "wmt21": "en ha is ja cs ru zh de",
}

MBART_TOKENS = tuple(_MBART.split())
MBART50_TOKENS = (*MBART_TOKENS, *_MBART_FURTHER.split())


@dataclass(frozen=True)
class Naming:
    """How one family writes its languages."""

    source: str
    """The language of a text, unless the settings name another."""
    example: str
    token: str = "{}"
    target_setting: str = "forced_bos_token_id"
    """The setting of generation that takes the target's id."""


NLLB = Naming("eng_Latn", "deu_Latn")
MBART = Naming("en_XX", "de_DE", target_setting="decoder_start_token_id")
MBART50 = Naming("en_XX", "de_DE")
M2M100 = Naming("en", "de", token="__{}__")


def m2m100_tokens(codes: str) -> list[str]:
    return [M2M100.token.format(code) for code in _M2M100[codes].split()]
