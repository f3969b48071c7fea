import pytest

from pdfproj_dist import InputError
from pdfproj_dist.workflow.job import load_job

BRANCH = '[[branches]]\nkind = "{}"\nsegment = {}\nsize = {}\n'


def load(tmp_path, text, encoding="utf-8", **overrides):
    (tmp_path / "job.toml").write_text(f'source = "clips.csv"\n{text}', encoding)
    return load_job(tmp_path / "job.toml", **overrides)


def test_the_source_is_relative_to_the_file_and_options_override_it(tmp_path):
    job = load(tmp_path, "folds = 5\r\nseed = 2\r\n", "utf-8-sig", folds=4)
    assert (job.source, job.folds, job.seed) == (str(tmp_path / "clips.csv"), 4, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fold = 3", "nearest valid key is 'folds'"),
        ("states = 3", "nearest valid key is 'hmm.states'"),
        ("[decision]\nanealing = 1", "nearest valid key is 'decision.annealing'"),
        ('name = "../x"', "name: must be a folder"),
        ("folds = 1", "folds: .* 2"),
        ('preset = "papr"', "'default' or 'paper'"),
        ("[hmm]\nstates = 100000", "hmm.states: .* 64"),
        ("[decision]\nannealing = nan", "decision.annealing"),
        (BRANCH.format("mfcc", 100, 8), "branches.1: segment 100"),
        (BRANCH.format("mfcc", 96, 8) + 'form = "laged"', "lagged_gain"),
        (BRANCH.format("mfcc", 96, 8) * 2, "listed twice"),
        (BRANCH.format("ar", 96, 8) * 129, "at most 128"),
        (BRANCH.format("ar", 6 * 997, 8) + BRANCH.format("ar", 6 * 991, 8), "common factors"),
        ("[synthetic]", "either `source` or"),
        ("[hmm]\nfolds = 5", "above the first table"),
        ('out = "x"', "option of the command"),
        ('[branches]\nkind = "ar"', r"\[\[branches\]\]"),
        ("[sweep]\nstates = [1]", "nearest valid key is 'hmm.states'"),
        ("[sweep]\nhmm.states = 4", "needs a list"),
        ("[sweep]\nhmm.states = []", "lacks a value"),
        ("[sweep]\nhmm.states = [2, 99]", r"sweep: hmm.states: .* 64 \(it is 99"),
        ("[sweep]\ncopies = [2, 2.0]", "twice"),
        ('[sweep]\nhmm.steps = [2]\n"hmm.steps" = [3]', "twice"),
        ('[sweep]\ntask = ["detect"]', "cannot be swept"),
        (f"[sweep]\nseed = {[*range(11)]}\ncopies = {[*range(10)]}", "110 settings"),
        ('task = "detect"\n[sweep]\nclips_per_label = [5]', "for the task `classify`"),
        ("folds = three", "not valid TOML"),
        ('columns = "filename=path"', "'filename' is not one of path, label"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


def test_all_mistakes_are_listed_at_once(tmp_path):
    with pytest.raises(InputError) as refusal:
        load(tmp_path, "fold = 3\nseed = -1\n[hmm]\nstep = 2")
    assert len(refusal.value.problems) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[decision]\nweights = [1, 2]", "needs decision.method"),
        ('preset = "paper"\n[decision]\nweights = [1, 2]', "23 values"),
        ("[decision.priors]\na = 1\nc = 1", r"\['b', 'c'\]"),
    ],
)
def test_settings_must_fit_the_branches_and_labels(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text).design(32000, 0.5, ["a", "b"])


@pytest.mark.parametrize(
    "columns", ['"path=file, LABEL=kind, of sound"', '{ path = "file", label = "kind, of sound" }']
)
def test_a_job_reads_its_table_by_its_columns_and_audio(tmp_path, columns):
    (tmp_path / "clips.csv").write_text("file;kind, of sound\nx.wav;a\ny.wav;(checked)")
    (tmp_path / "takes").mkdir()
    (tmp_path / "takes/x.wav").touch()
    job = load(tmp_path, f'columns = {columns}\naudio = "takes"\npreset = "PAPER"')
    assert [(clip.path, clip.label) for clip in job.clips()] == [(f"{tmp_path}/takes/x.wav", "a")]
    assert job.preset == "paper"
    (tmp_path / "again.toml").write_text(job.as_toml())
    assert load_job(tmp_path / "again.toml") == job
