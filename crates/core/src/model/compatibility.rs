//! Which drivers, CUDA releases and GPUs go together. A new release needs new rows here, and
//! nothing else.
//!
//! The figures are those of NVIDIA's release notes and its compatibility guide, unless they are
//! said to be measured.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::software::Release;

pub type Capability = (u32, u32);

/// The version of the PTX language, which a driver must know to compile it.
pub type PtxVersion = (u32, u32);

/// Each driver branch that came with a CUDA release, and the newest PTX of that release.
#[rustfmt::skip]
const BRANCHES: &[(u32, (u32, u32), PtxVersion)] = &[
    (410, (10, 0), (6, 3)), (418, (10, 1), (6, 4)), (440, (10, 2), (6, 5)),
    (450, (11, 0), (7, 0)), (455, (11, 1), (7, 1)), (460, (11, 2), (7, 2)), (465, (11, 3), (7, 3)),
    (470, (11, 4), (7, 4)), (495, (11, 5), (7, 5)), (510, (11, 6), (7, 6)), (515, (11, 7), (7, 7)),
    (520, (11, 8), (7, 8)),
    (525, (12, 0), (8, 0)), (530, (12, 1), (8, 1)), (535, (12, 2), (8, 2)), (545, (12, 3), (8, 3)),
    (550, (12, 4), (8, 4)), (555, (12, 5), (8, 5)), (560, (12, 6), (8, 5)), (565, (12, 7), (8, 6)),
    (570, (12, 8), (8, 7)), (575, (12, 9), (8, 8)),
    (580, (13, 0), (9, 0)), (590, (13, 1), (9, 1)), (595, (13, 2), (9, 2)), (610, (13, 3), (9, 3)),
    (615, (13, 4), (9, 4)),
];

/// From each release on, the rest of its major release needs more than the first driver of the
/// branch.
const LATER_FLOORS: &[((u32, u32), &str)] = &[((11, 1), "450.80.02")];

/// A major release of CUDA, and the oldest GPU that it compiles for.
const MAJORS: &[(u32, Capability)] = &[(10, (3, 0)), (11, (3, 5)), (12, (5, 0)), (13, (7, 5))];

/// A major release of the runtime, newest first, and two names that came with it: one that it asks
/// the driver for, and one of its own. A static runtime states no version, but these stay in a
/// program that is stripped.
pub const RUNTIME_NAMES: &[(u32, [&str; 2])] = &[
    (13, ["cuCtxSynchronize_v2", "cudaMemGetDefaultMemPool"]),
    (12, ["cuLibraryLoadData", "cudaErrorCdpVersionMismatch"]),
    (
        11,
        [
            "cuCtxResetPersistingL2Cache",
            "cudaCtxResetPersistingL2Cache",
        ],
    ),
];

/// Whether a compat libcuda accepts an older module of its own branch. Its note lists that branch
/// either way, so these were measured.
pub const ACCEPTS_OWN_BRANCH: &[(&str, bool)] = &[
    ("575.57.08", false),
    ("590.48.01", true),
    ("595.45.04", false),
];

/// A compat libcuda, and a branch that it was measured to accept though its note leaves it out.
pub const ACCEPTS_UNLISTED_BRANCH: &[(&str, u32)] = &[("590.48.01", 565)];

/// The newest branch whose libcuda was measured to refuse a GeForce over an older module. That of
/// 595 did not.
pub const LAST_TO_REFUSE_GEFORCE: u32 = 590;

/// The libraries that TensorFlow and JAX open, and use no GPU without.
const OPENED: [&str; 7] = [
    "cudart", "cublas", "cublasLt", "cufft", "curand", "cusolver", "cusparse",
];
/// Their sonames' endings from each release on. An empty one is not required.
const SONAMES: &[((u32, u32), [&str; 7])] = &[
    (
        (10, 0),
        ["10.0", "10.0", "", "10.0", "10.0", "10.0", "10.0"],
    ),
    ((10, 1), ["10.1", "10", "", "10", "10", "10", "10"]),
    ((10, 2), ["10.2", "10", "", "10", "10", "10", "10"]),
    ((11, 0), ["11.0", "11", "11", "10", "10", "10", "11"]),
    ((11, 1), ["11.0", "11", "11", "10", "10", "11", "11"]),
    ((12, 0), ["12", "12", "12", "11", "", "11", "12"]),
    ((13, 0), ["13", "13", "13", "12", "", "12", "12"]),
];

/// How the file names of CUDA's libraries start, but for the driver's own.
#[rustfmt::skip]
const TOOLKIT: &[&str] = &[
    "libcudart.", "libcublas", "libcudnn", "libcufft", "libcufile", "libcupti", "libcurand", "libcusolver",
    "libcusparse", "libnccl", "libnvJitLink", "libnvrtc", "libnvshmem", "libnvToolsExt",
];

/// The first torch that loads its own libnvJitLink before another can win.
pub const TORCH_GUARDS_ITS_LIBRARIES: Release = Release(2, Some(6));

/// Packages that are not read, and that can use a GPU.
#[rustfmt::skip]
pub const OTHER_GPU_PACKAGES: &[&str] = &[
    "catboost", "ctranslate2", "cuda", "cudf", "faiss", "lightgbm", "llama_cpp", "mxnet", "numba", "openmm", "paddle",
    "pycuda", "pyopencl", "taichi", "tensorrt", "warp", "xgboost",
];

/// 550 for 550.54.15.
pub fn branch(driver: &str) -> Option<u32> {
    driver.split('.').next()?.parse().ok()
}

/// The numbers of a driver's version, which compare as the versions do.
pub fn numbers(driver: &str) -> Option<Vec<u32>> {
    driver.split('.').map(|part| part.parse().ok()).collect()
}

/// The oldest driver that runs `cuda`. From CUDA 11 on, that is of the branch that its major
/// release came with.
pub fn floor(cuda: Release) -> Option<String> {
    let release = (cuda.0, cuda.1.unwrap_or(0));
    if let Some((_, driver)) = LATER_FLOORS
        .iter()
        .rfind(|(first, _)| first.0 == cuda.0 && *first <= release)
    {
        return Some((*driver).to_owned());
    }
    let first = if cuda.0 < 11 { release } else { (cuda.0, 0) };
    BRANCHES
        .iter()
        .find(|(_, release, _)| *release == first)
        .map(|(branch, ..)| branch.to_string())
}

/// The newest CUDA that `branch` came with. `None` for a branch that is newer or older than the
/// table.
pub fn ceiling(branch: u32) -> Option<Release> {
    let (_, (major, minor), _) = BRANCHES.iter().rfind(|(first, ..)| *first <= branch)?;
    (branch <= BRANCHES.last()?.0).then_some(Release(*major, Some(*minor)))
}

pub fn newest_release() -> Release {
    let (_, (major, minor), _) = BRANCHES[BRANCHES.len() - 1];
    Release(major, Some(minor))
}

pub fn oldest_gpu(cuda: Release) -> Option<Capability> {
    MAJORS
        .iter()
        .find(|(major, _)| *major == cuda.0)
        .map(|(_, oldest)| *oldest)
}

/// The PTX that `cuda` writes. For a bare major release, the oldest that it may.
pub fn ptx_of_release(cuda: Release) -> Option<PtxVersion> {
    BRANCHES
        .iter()
        .find(|(_, release, _)| *release == (cuda.0, cuda.1.unwrap_or(0)))
        .map(|(.., ptx)| *ptx)
}

/// The major release that writes such PTX.
pub fn release_of_ptx(version: PtxVersion) -> Option<Release> {
    BRANCHES
        .iter()
        .find(|(.., ptx)| ptx.0 == version.0)
        .map(|(_, (major, _), _)| Release(*major, None))
}

/// The oldest branch that compiles such PTX.
pub fn branch_for_ptx(version: PtxVersion) -> Option<u32> {
    BRANCHES
        .iter()
        .find(|(.., ptx)| *ptx >= version)
        .map(|(branch, ..)| *branch)
}

/// `None` if the branch is not in the table, and the one before it there does not compile such PTX.
pub fn compiles(branch: u32, version: PtxVersion) -> Option<bool> {
    let (listed, _, newest) = BRANCHES.iter().rfind(|(first, ..)| *first <= branch)?;
    if version <= *newest {
        return Some(true);
    }
    (*listed == branch).then_some(false)
}

/// Without cuDNN, whose version does not follow CUDA's.
pub fn opened_libraries(cuda: Release) -> Option<Vec<String>> {
    let release = (cuda.0, cuda.1.unwrap_or(0));
    let (_, endings) = SONAMES
        .iter()
        .rfind(|(first, _)| first.0 == cuda.0 && *first <= release)?;
    let required = OPENED
        .iter()
        .zip(endings)
        .filter(|(_, ending)| !ending.is_empty());
    Some(
        required
            .map(|(name, ending)| format!("lib{name}.so.{ending}"))
            .collect(),
    )
}

pub fn is_toolkit_library(name: &str) -> bool {
    TOOLKIT.iter().any(|start| name.starts_with(start))
}

/// One kind of GPU code, such as `sm_80`, `sm_90a` or `compute_90`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Target {
    /// The driver compiles it at first use.
    pub ptx: bool,
    pub number: u32,
    /// `a` for that GPU alone, `f` for its family.
    pub suffix: Option<char>,
    /// Known for PTX that was read from a fat binary.
    #[serde(default)]
    pub ptx_version: Option<PtxVersion>,
}

impl Target {
    pub fn parse(word: &str) -> Option<Self> {
        let (ptx, rest) = match word.split_once('_')? {
            ("sm", rest) => (false, rest),
            ("compute", rest) => (true, rest),
            _ => return None,
        };
        let digits = rest.strip_suffix(['a', 'f']).unwrap_or(rest);
        let suffix = rest[digits.len()..].chars().next();
        Some(Self {
            ptx,
            number: digits.parse().ok()?,
            suffix,
            ptx_version: None,
        })
    }

    pub fn runs_on(self, gpu: Capability) -> bool {
        let own = (self.number / 10, self.number % 10);
        match self.suffix {
            Some('a') => gpu == own,
            None if self.ptx => gpu >= own,
            _ => gpu.0 == own.0 && gpu >= own,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{}_{}",
            if self.ptx { "compute" } else { "sm" },
            self.number
        )?;
        self.suffix
            .iter()
            .try_for_each(|suffix| write!(f, "{suffix}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_code_runs_where_nvidia_says() {
        let gpus = [(7, 5), (8, 0), (8, 9), (9, 0), (10, 0), (10, 3), (12, 0)];
        for (word, expected) in [
            ("sm_80", &[(8, 0), (8, 9)][..]),
            ("sm_86", &[(8, 9)]),
            ("compute_100", &[(10, 0), (10, 3), (12, 0)]),
            ("compute_100a", &[(10, 0)]),
            ("compute_100f", &[(10, 0), (10, 3)]),
        ] {
            let target = Target::parse(word).unwrap();
            assert_eq!(
                gpus.into_iter()
                    .filter(|gpu| target.runs_on(*gpu))
                    .collect::<Vec<_>>(),
                expected,
                "{word}"
            );
            assert_eq!(target.to_string(), word);
        }
    }

    #[test]
    fn a_major_release_shares_its_floor_and_a_newer_one_is_unknown() {
        let floors =
            ["10.1", "11.0", "11.8", "12.8", "13", "14.0"].map(|cuda| floor(cuda.parse().unwrap()));
        assert_eq!(
            floors.map(Option::unwrap_or_default),
            ["418", "450", "450.80.02", "525", "580", ""]
        );
        assert_eq!([552, 700].map(ceiling), [Some(Release(12, Some(4))), None]);
        assert_eq!(opened_libraries(Release(14, None)), None);
    }
}
