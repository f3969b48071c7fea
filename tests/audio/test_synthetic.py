from pdfproj_dist.data.sources import read_source
from pdfproj_dist.data.survey import inspect_clips
from pdfproj_dist.data.synthetic import write_demo_set


def test_the_demo_set_has_its_shape_and_follows_its_seed(tmp_path):
    def digests(name, seed):
        write_demo_set(tmp_path / name, labels=26, clips=2, seed=seed)
        clips = read_source(str(tmp_path / name))
        facts = inspect_clips(clips)
        assert len({clip.label for clip in clips}) == 26
        assert {(f.sample_rate, f.channels, f.frames) for f in facts} == {(32_000, 1, 16_128)}
        return {f.digest for f in facts}

    first = digests("first", 0)
    assert len(first) == 52
    assert digests("again", 0) == first
    assert digests("other", 1).isdisjoint(first)
