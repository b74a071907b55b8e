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
    ],
)
def test_another_algorithms_keys_ask_for_its_name(tmp_path, train, message):
    (file := tmp_path / "a.yaml").write_text(f"runs: {{a: {{env: {{id: Pendulum-v1}}, train: {train}}}}}")
    with pytest.raises(UsageError, match=message):
        read_experiment_file(file)
