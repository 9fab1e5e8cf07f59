//! Which drivers, CUDA releases and GPUs go together. A new release needs new rows here, and nothing else.
//!
//! The figures are those of NVIDIA's release notes and its compatibility guide.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::software::Release;

pub type Capability = (u32, u32);

/// Each driver branch that came with a CUDA release.
#[rustfmt::skip]
const BRANCHES: &[(u32, (u32, u32))] = &[
    (410, (10, 0)), (418, (10, 1)), (440, (10, 2)),
    (450, (11, 0)), (455, (11, 1)), (460, (11, 2)), (465, (11, 3)), (470, (11, 4)), (495, (11, 5)), (510, (11, 6)),
    (515, (11, 7)), (520, (11, 8)),
    (525, (12, 0)), (530, (12, 1)), (535, (12, 2)), (545, (12, 3)), (550, (12, 4)), (555, (12, 5)), (560, (12, 6)),
    (565, (12, 7)), (570, (12, 8)), (575, (12, 9)),
    (580, (13, 0)), (590, (13, 1)), (595, (13, 2)), (610, (13, 3)), (615, (13, 4)),
];

/// A major release of CUDA, the oldest GPU that it compiles for, and the major version of its PTX.
const MAJORS: &[(u32, Capability, u32)] = &[(10, (3, 0), 6), (11, (3, 5), 7), (12, (5, 0), 8), (13, (7, 5), 9)];

/// The libraries that TensorFlow and JAX open, and use no GPU without.
const OPENED: [&str; 7] = ["cudart", "cublas", "cublasLt", "cufft", "curand", "cusolver", "cusparse"];
/// Their sonames' endings from each release on. An empty one is not required.
const SONAMES: &[((u32, u32), [&str; 7])] = &[
    ((10, 0), ["10.0", "10.0", "", "10.0", "10.0", "10.0", "10.0"]),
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

/// The oldest branch that runs `cuda`. From CUDA 11 on, that is the first of its major release.
pub fn floor(cuda: Release) -> Option<u32> {
    let first = (cuda.0, if cuda.0 < 11 { cuda.1.unwrap_or(0) } else { 0 });
    BRANCHES.iter().find(|(_, release)| *release == first).map(|(branch, _)| *branch)
}

/// The newest CUDA whose PTX `branch` compiles. `None` for a branch that is newer or older than the table.
pub fn ceiling(branch: u32) -> Option<Release> {
    let (_, (major, minor)) = BRANCHES.iter().rfind(|(first, _)| *first <= branch)?;
    (branch <= BRANCHES.last()?.0).then_some(Release(*major, Some(*minor)))
}

pub fn oldest_gpu(cuda: Release) -> Option<Capability> {
    MAJORS.iter().find(|(major, ..)| *major == cuda.0).map(|(_, oldest, _)| *oldest)
}

pub fn release_of_ptx(version: u32) -> Option<Release> {
    MAJORS.iter().find(|(.., ptx)| *ptx == version).map(|(major, ..)| Release(*major, None))
}

/// Without cuDNN, whose version does not follow CUDA's.
pub fn opened_libraries(cuda: Release) -> Option<Vec<String>> {
    let release = (cuda.0, cuda.1.unwrap_or(0));
    let (_, endings) = SONAMES.iter().rfind(|(first, _)| first.0 == cuda.0 && *first <= release)?;
    let required = OPENED.iter().zip(endings).filter(|(_, ending)| !ending.is_empty());
    Some(required.map(|(name, ending)| format!("lib{name}.so.{ending}")).collect())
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
}

impl Target {
    pub fn parse(word: &str) -> Option<Self> {
        let (ptx, rest) = match word.split_once('_')? {
            ("sm", rest) => (false, rest),
            ("compute", rest) => (true, rest),
            _ => return None,
        };
        let digits = rest.strip_suffix(['a', 'f']).unwrap_or(rest);
        Some(Self { ptx, number: digits.parse().ok()?, suffix: rest[digits.len()..].chars().next() })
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
        write!(f, "{}_{}", if self.ptx { "compute" } else { "sm" }, self.number)?;
        self.suffix.iter().try_for_each(|suffix| write!(f, "{suffix}"))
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
            assert_eq!(gpus.into_iter().filter(|gpu| target.runs_on(*gpu)).collect::<Vec<_>>(), expected, "{word}");
            assert_eq!(target.to_string(), word);
        }
    }

    #[test]
    fn a_major_release_shares_its_floor_and_a_newer_one_is_unknown() {
        let floors = ["10.1", "11.8", "12.8", "13", "14.0"].map(|cuda| floor(cuda.parse().unwrap()));
        assert_eq!(floors, [Some(418), Some(450), Some(525), Some(580), None]);
        assert_eq!([552, 700].map(ceiling), [Some(Release(12, Some(4))), None]);
        assert_eq!(opened_libraries(Release(14, None)), None);
    }
}
