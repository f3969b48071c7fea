"""The paper's branch table."""

from pdfproj_dist.projection.branch import Branch

_SEGMENTS = (72, 96, 144, 192, 288, 384, 576, 768)
_AR_ORDERS = (3, 4, 6, 7, 11, 16, 20)

# Table 1: the paper's model m is TABLE_1[m - 1].
TABLE_1 = (
    *(Branch("lfcc", segment, segment // 12) for segment in _SEGMENTS),
    *(Branch("mfcc", segment, segment // 12) for segment in _SEGMENTS),
    *(Branch("ar", *row) for row in zip(_SEGMENTS, _AR_ORDERS, strict=False)),
)
PAPER_SUBSET = tuple(TABLE_1[model - 1] for model in (7, 14, 17, 18))
