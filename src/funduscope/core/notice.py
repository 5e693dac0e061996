"""The disclaimer that every stored result, page and export carries."""

RESEARCH_NOTICE = (
    "For research use only; not a medical device. Eye diseases other than diabetic retinopathy "
    "were not assessed."
)
