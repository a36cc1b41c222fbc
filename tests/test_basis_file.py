import json

import numpy as np
import pytest
from runs import REPOSITORY

from cobaya_bisq import Basis, BisqError

pytestmark = pytest.mark.quick


@pytest.fixture
def copy(tmp_path):
    path = tmp_path / "copy.npz"
    Basis.load("bao6").save(path)
    return path


def rewrite(path, header=(), **changes):
    with np.load(path) as archive:
        arrays = dict(archive)
    arrays["header"] = json.dumps(json.loads(arrays["header"].item()) | dict(header))
    np.savez(path, **{key: value for key, value in (arrays | changes).items() if value is not None})


def test_saving_loses_nothing(tmp_path):
    Basis.load("default").save(tmp_path / "copy.npz")
    with np.load(tmp_path / "copy.npz") as new, np.load(Basis.locate("default")) as old:
        np.testing.assert_equal(dict(new), dict(old))


@pytest.mark.parametrize(("folder", "width"), [("0.1.0", 3), ("basis_format_2", 1.5)])
def test_a_stored_file_of_each_format_opens_whole(tmp_path, folder, width):
    stored = REPOSITORY / "tests" / "stored" / folder / "basis.npz"
    basis = Basis.load(stored)
    assert basis.prior_width == width
    assert (basis.features is None) == (basis.template is None) == (folder == "0.1.0")
    basis.save(tmp_path / "copy.npz")
    with np.load(tmp_path / "copy.npz") as new, np.load(stored) as old:
        headers = [json.loads(file["header"].item()) for file in (new, old)]
        np.testing.assert_equal(*(dict(file) | {"header": None} for file in (new, old)))
    assert headers[0] == headers[1] | {"version": 2, "prior": headers[0]["prior"]}


def test_locate_gives_absolute_paths_and_lists_the_shipped_names(copy, monkeypatch):
    monkeypatch.chdir(copy.parent)
    assert Basis.locate("copy.npz") == copy.resolve()
    with pytest.raises(BisqError, match=r"'defualt'.*bao6, bao9, default, lcdm, paper"):
        Basis.load("defualt")


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.999])
def test_a_file_cut_short_is_refused(copy, share):
    whole = copy.read_bytes()
    copy.write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(BisqError, match=r"copy\.npz is damaged"):
        Basis.load(copy)


def test_a_changed_byte_is_refused_or_harmless(copy):
    whole, original = copy.read_bytes(), Basis.load(copy)
    generator = np.random.default_rng(0)
    # The directory of the archive is at its end, and no checksum covers that.
    places = [*generator.integers(len(whole), size=40), *-generator.integers(1, 800, size=120)]
    refused = 0
    for place in places:
        changed = bytearray(whole)
        changed[place] ^= 1 << generator.integers(8)
        copy.write_bytes(changed)
        try:
            basis = Basis.load(copy)
        except BisqError:
            refused += 1
        else:
            np.testing.assert_equal(basis.functions, original.functions)
            np.testing.assert_equal(tuple(basis.prior), tuple(original.prior))
            np.testing.assert_equal(tuple(basis.reference), tuple(original.reference))
    assert refused > 40


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"header": {"version": 3}}, "version 3 .* newer .* pip install -U"),
        ({"header": {"units": {"r": "Mpc"}}}, "other units"),
        ({"functions": None}, "lacks 'functions'"),
        ({"prior_mean": np.zeros(3)}, "prior must be over 9 weights"),
        ({"prior_mean": np.full(9, np.nan)}, "prior_mean does not hold finite numbers"),
        ({"r": np.array([{}], object)}, "damaged"),
    ],
)
def test_a_file_with_wrong_contents_is_refused(copy, changes, cause):
    rewrite(copy, **changes)
    with pytest.raises(BisqError, match=cause):
        Basis.load(copy)


def test_a_failed_write_leaves_the_old_file(copy):
    before = copy.read_bytes()
    basis = Basis.load(copy)
    unsavable = Basis(basis.r, basis.functions, basis.prior._replace(mean=np.full(9, None)))
    with pytest.raises(ValueError, match="pickle"):
        unsavable.save(copy)
    assert list(copy.parent.iterdir()) == [copy]
    assert copy.read_bytes() == before


def test_a_plain_table_is_a_basis_without_a_prior(tmp_path):
    r = np.linspace(30, 150, 9)
    np.savetxt(tmp_path / "table.txt", np.column_stack([r, r**0, r**2]))
    basis = Basis.load(tmp_path / "table.txt")
    np.testing.assert_allclose(basis([31.0]), [[1], [961]])
    assert (basis.prior, basis.reference, basis.nnw) == (None, None, None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a table"),
        ("r b\n1 2\n", "not a table"),
        ("1\n2\n3\n4\n", "at least one function"),
        ("1 1\n3 1\n2 1\n4 1\n", "rising order"),
        ("1 1\n2 nan\n3 1\n4 1\n", "finite"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, text, cause):
    (tmp_path / "table.txt").write_text(text)
    with pytest.raises(BisqError, match=rf"table\.txt.*{cause}"):
        Basis.load(tmp_path / "table.txt")
