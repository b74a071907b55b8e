import pytest

from rollwright.errors import UsageError
from rollwright.experiment.file.plan import read_experiment_file


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ("{data: [{path: cubes}], updates: 20}", "no key 'data'; add `algorithm: imitation`$"),
        ("{data: [{path: cubes}], steps: 20}", "no key 'data'; add `algorithm: sac`$"),
        ("{data: [{path: cubes}]}", "add `algorithm: imitation` or `algorithm: sac`$"),
        ("{steps: 20, epoch: 3}", "did you mean 'epochs'"),
        ("{steps: 20, epochs: 3, max_correction: 1}", "'max_correction' is a key of sac, not of ppo$"),
        ("{algorithm: sac, steps: 20, clip_range: 1}", "'clip_range' is a key of ppo, not of sac$"),
        ("{algorithm: sac, steps: 20, updates: 9}", "of imitation, not of sac, which counts train.steps$"),
        ("{algorithm: sac, steps: 20, n_epochs: 9}", "is our 'epochs', a key of ppo, not of sac$"),
        ("{algorithm: sac, steps: 20, learning_starts: 9}", "'learning_starts' has no counterpart"),
        ("{algorithm: sac, steps: 20, data: demos}", r"train.data: .* such as \[\{run: demos\}\]"),
        ("{algorithm: sac, steps: 20, data: [demos]}", r"such as \[\{run: demos\}\]"),
        ("{algorithm: imitation, data: {run: demos}}", r"such as \[\{run: demos\}\]"),
        ("{algorithm: sac, steps: 20, batch_size: true}", "expected a number, got true$"),
        ("{algorithm: null, steps: 20}", "got null$"),
    ],
)
def test_a_wrong_key_of_train_says_what_to_write(tmp_path, train, message):
    (file := tmp_path / "a.yaml").write_text(f"runs: {{a: {{env: {{id: Pendulum-v1}}, train: {train}}}}}")
    with pytest.raises(UsageError, match=message):
        read_experiment_file(file)
