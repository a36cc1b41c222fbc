"""Public measurements that `cobaya-install` fetches into Cobaya's packages folder.

Cobaya's installer passes none of a component's options, so it fetches every data set (0.2 MB).
The environment variable BISQ_DATA_MIRROR may name a URL that serves the same file names.

The BOSS DR12 files are by Ross et al. 2017 (arXiv:1607.03145), from
github.com/ashleyjross/BAOfit: ξ0 and ξ2 after RecIso reconstruction with 15 Mpc/h smoothing.
"""

import logging
import os
import shutil
from collections.abc import Collection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from cobaya_bisq.errors import BisqError
from cobaya_bisq.files import atomic_path, sha256

MIRROR_VARIABLE = "BISQ_DATA_MIRROR"

_BAOFIT = (
    "https://raw.githubusercontent.com/ashleyjross/BAOfit/"
    "6557eefb380eeb06d69429efdab1e08ad4b364e5/exampledata/Ross_2016_COMBINEDDR12"
)

_log = logging.getLogger("cobaya_bisq")


class RemoteFile(NamedTuple):
    folder_url: str
    name: str
    sha256: str


class Dataset(NamedTuple):
    """Its files, and what is known of it. `theory` holds the theory's options that it fixes."""

    data: tuple[RemoteFile, ...]
    covariance: RemoteFile
    name: str = ""
    theory: dict[str, Any] = {}  # noqa: RUF012
    n_mocks: int | None = None
    survey: str = ""
    redshifts: tuple[float, float] = (0.0, 0.0)

    @property
    def files(self) -> tuple[RemoteFile, ...]:
        return (*self.data, self.covariance)


def _boss_dr12(redshift_bin: int, monopole: str, quadrupole: str, covariance: str) -> Dataset:
    z_eff, redshifts = [(0.38, (0.2, 0.5)), (0.51, (0.4, 0.6)), (0.61, (0.5, 0.75))][
        redshift_bin - 1
    ]

    def remote(content: str, checksum: str) -> RemoteFile:
        name = f"Ross_2016_COMBINEDDR12_zbin{redshift_bin}_{content}_post_recon_bincent0.dat"
        return RemoteFile(_BAOFIT, name, checksum)

    return Dataset(
        (
            remote("correlation_function_monopole", monopole),
            remote("correlation_function_quadrupole", quadrupole),
        ),
        remote("covariance_monoquad", covariance),
        name=f"boss_dr12_z{round(100 * z_eff):03}",
        theory={"reconstruction": "reciso", "smoothing": 15, "fiducial": "boss", "z_eff": z_eff},
        n_mocks=1000,
        survey="BOSS DR12",
        redshifts=redshifts,
    )


DATASETS = {
    "boss_dr12_z038": _boss_dr12(
        1,
        "f1b8550b08662ff8447d56b884939b43557cfd93ab6f72bd7d8dbd5cadef502a",
        "d0295b5381e2047a3d080b66e329fef7c3150d13bec09988a97ad72d0f37e9c3",
        "02b191a4c6abf70041bbb6943f696ac7a8d380986edd8b98dcea212ef4448f00",
    ),
    "boss_dr12_z051": _boss_dr12(
        2,
        "ba66704356d9d5c2ad59fdce01358caaf8363e17baee18e9efa817c404715cc4",
        "17102f958f3d5bc58296576ceb474b6da9279aa4abdae4e3c9f2dcc2722d6252",
        "b8f79e4d3da878bb913191cb450e9d138389f492aace3cec040874f3089f0267",
    ),
    "boss_dr12_z061": _boss_dr12(
        3,
        "4133133f1687aa5810e1034fe17826118c16cbd26c50272f3538a412a91495ed",
        "a6a94ebbdbd82bb6e9e8d87c90c690ce590ca5762d01085cd676c7c8d84a3f23",
        "0c7d4796253848131c0598635e19fd60d9db12a953f366f9a1507524466898c2",
    ),
}


# The files of BOSS's bins before reconstruction, in github.com/sfschen/BOSSxPlanck.
_BOSS_BEFORE = (
    "d905c0c13591dd846548e93d28df93f47362bb57805eb75b26e410a308d09f2b",
    "bdfab6d73bcaf145a7758d7915fc71a7cd8d7dad0d94df5aeb2d99d39a0e0b8a",
    "3fd0e084b91b70813be6cb573700b36624023ff58fee04e0cb6bb5b9927085de",
)


def known_bin(checksums: Collection[str]) -> tuple[str, float, float] | None:
    """The survey and the range of redshifts of a public file that has one of these checksums."""
    for dataset, before in zip(DATASETS.values(), _BOSS_BEFORE, strict=True):
        if {before, *(file.sha256 for file in dataset.data)} & {*checksums}:
            return dataset.survey, *dataset.redshifts
    return None


def dataset_files(name: str, packages_path: str | Path | None) -> tuple[list[str], str]:
    """The `data` and `covariance` of an installed data set, as absolute paths."""
    if not isinstance(name, str) or name not in DATASETS:
        raise BisqError(f"`dataset: {name}` is unknown. Choose from {', '.join(DATASETS)}.")
    if not packages_path:
        raise BisqError(
            f"`dataset: {name}` is not installed, since Cobaya has no packages folder. Run "
            "`cobaya-install YOUR.yaml --packages-path FOLDER`."
        )
    folder, dataset = _folder(packages_path), DATASETS[name]
    for file in dataset.files:
        if not _is_intact(file, folder):
            state = "damaged" if (folder / file.name).exists() else "missing"
            raise BisqError(
                f"`dataset: {name}`: {folder / file.name} is {state}. Run "
                f"`cobaya-install YOUR.yaml --packages-path {packages_path}`."
            )
    return [str(folder / file.name) for file in dataset.data], str(folder / dataset.covariance.name)


class InstallsDatasets:
    """The class methods that `cobaya-install` calls. `path` is Cobaya's packages folder."""

    @classmethod
    def is_installed(cls, path: str | None = None, data: bool = True, **_: Any) -> bool:
        if not data:
            return True
        if path is None or path == "global":
            return False
        return all(_is_intact(file, _folder(path)) for file in _all_files())

    @classmethod
    def install(cls, path: str, data: bool = True, **_: Any) -> bool:
        folder = _folder(path)
        try:
            for file in _all_files() if data else ():
                download(file, folder)
        except BisqError as error:
            # The installer answers an exception with advice to delete the whole packages folder.
            _log.error("%s", error)
            return False
        return True


def download(file: RemoteFile, folder: Path) -> None:
    """Fetch a file unless it is intact. It appears in `folder` only once its checksum is right."""
    import pooch  # only the installer pays for this import

    url = f"{(os.environ.get(MIRROR_VARIABLE) or file.folder_url).rstrip('/')}/{file.name}"
    if _is_intact(file, folder):
        return
    try:
        # pooch makes a file that only its owner may read, so ours is a copy under the umask.
        with TemporaryDirectory() as cache:
            fetched = pooch.retrieve(url, f"sha256:{file.sha256}", file.name, cache)
            with atomic_path(folder / file.name) as scratch:
                shutil.copyfile(fetched, scratch)
    except (OSError, ValueError) as error:
        raise BisqError(
            f"{url} could not be fetched ({error}). Run cobaya-install again, name a mirror in "
            f"{MIRROR_VARIABLE}, or copy the file into {folder}."
        ) from None


def _all_files() -> list[RemoteFile]:
    return [file for dataset in DATASETS.values() for file in dataset.files]


def _folder(packages_path: str | Path) -> Path:
    return Path(packages_path).expanduser().absolute() / "data" / "cobaya_bisq"


def _is_intact(file: RemoteFile, folder: Path) -> bool:
    path = folder / file.name
    return path.is_file() and sha256(path) == file.sha256
