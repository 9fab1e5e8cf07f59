//! The registry of findings. It is here because srun and sbatch must know the codes to check `ignore=`.
#![forbid(unsafe_code)]

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Off,
    Note,
    Warning,
    Error,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Off => "off",
            Self::Note => "note",
            Self::Warning => "warning",
            Self::Error => "error",
        })
    }
}

/// Who can act on a finding. The admin's findings are logged, and not shown to each job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    User,
    Admin,
}

/// What a finding is about, which decides whether something that runs after the check can still change it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Device,
    Mask,
    Software,
    /// The driver and the cards. Root finds these, and only these can drain a node.
    Node,
    Own,
}

/// Whether a finding's repair is applied without the site asking for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repairs {
    Never,
    OptIn,
    ByDefault,
}

pub struct Entry {
    pub name: &'static str,
    pub severity: Severity,
    pub audience: Audience,
    pub family: Family,
    pub repairs: Repairs,
    /// Markdown: a one-line summary, then the cause, the evidence and the cure.
    pub explanation: &'static str,
}

macro_rules! registry {
    ($($code:ident $name:literal $severity:ident $audience:ident $family:ident $repairs:ident;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String", into = "&str")]
        pub enum Code { $($code),* }

        impl Code {
            pub const ALL: &[Code] = &[$(Code::$code),*];

            pub fn entry(self) -> Entry {
                match self {$(
                    Code::$code => Entry {
                        name: $name,
                        severity: Severity::$severity,
                        audience: Audience::$audience,
                        family: Family::$family,
                        repairs: Repairs::$repairs,
                        explanation: include_str!(concat!("../explanations/", $name, ".md")),
                    },
                )*}
            }
        }
    };
}

registry! {
    GpuMissing "gpu-missing" Error User Device Never;
    GpuDenied "gpu-denied" Error User Device Never;
    DriverMissing "driver-missing" Error User Node Never;
    DriverMismatch "driver-mismatch" Error User Node Never;
    UvmMissing "uvm-missing" Warning User Node Never;
    GpuLost "gpu-lost" Error User Node Never;
    GpuUnhealthy "gpu-unhealthy" Error User Node Never;
    FabricNotReady "fabric-not-ready" Error User Node Never;
    GpuBusy "gpu-busy" Warning User Node Never;
    GpuUnconfined "gpu-unconfined" Warning Admin Device OptIn;
    GpuNotRequested "gpu-not-requested" Warning User Device Never;
    GpuBoundPerTask "gpu-bound-per-task" Note User Device Never;
    MaskMismatch "mask-mismatch" Error User Mask ByDefault;
    MaskInvalid "mask-invalid" Error User Mask ByDefault;
    MaskMissing "mask-missing" Warning User Mask ByDefault;
    MaskOrder "mask-order" Warning Admin Mask Never;
    MaskForeign "mask-foreign" Note User Mask ByDefault;
    ExportDisabled "export-disabled" Note User Software OptIn;
    PmiMismatch "pmi-mismatch" Error User Software ByDefault;
    PmiSingletons "pmi-singletons" Error User Software OptIn;
    PmiInShell "pmi-in-shell" Note User Software ByDefault;
    PmiUsedUp "pmi-used-up" Warning User Software ByDefault;
    PmiFdStale "pmi-fd-stale" Note User Software ByDefault;
    MpiLauncherMismatch "mpi-launcher-mismatch" Error User Software Never;
    MemlockLow "memlock-low" Warning User Software Never;
    LibcudaMissing "libcuda-missing" Error User Software Never;
    LibcudaStub "libcuda-stub" Error User Software ByDefault;
    LibcudaCompat "libcuda-compat" Error User Software ByDefault;
    DriverTooOld "driver-too-old" Error User Software Never;
    ArchUnsupported "arch-unsupported" Error User Software Never;
    ArchJit "arch-jit" Warning User Software Never;
    FrameworkCpuOnly "framework-cpu-only" Warning User Software Never;
    LibraryMissing "library-missing" Error User Software ByDefault;
    LibraryShadowed "library-shadowed" Warning User Software ByDefault;
    ContainerNoGpu "container-no-gpu" Warning User Software OptIn;
    CudaInitFailed "cuda-init-failed" Error User Software Never;
    CheckIncomplete "check-incomplete" Warning Admin Own Never;
    GresUnlisted "gres-unlisted" Warning Admin Own Never;
    GresMissing "gres-missing" Error Admin Own Never;
    GresDuplicate "gres-duplicate" Error Admin Own Never;
    GresOrder "gres-order" Warning Admin Own Never;
    GresNoMask "gres-no-mask" Warning Admin Own Never;
    GresForeignMask "gres-foreign-mask" Note Admin Own Never;
    DevicesUnconstrained "devices-unconstrained" Warning Admin Own Never;
    MpiPluginBroken "mpi-plugin-broken" Error Admin Own Never;
    PlugstackMissing "plugstack-missing" Warning Admin Own Never;
    PlugstackLine "plugstack-line" Error Admin Own Never;
    PlugstackOrder "plugstack-order" Warning Admin Own Never;
    PluginIncompatible "plugin-incompatible" Error Admin Own Never;
    TaskPrologLater "task-prolog-later" Note Admin Own Never;
    AdminCommentTaken "admin-comment-taken" Warning Admin Own Never;
    FileUntrusted "file-untrusted" Error Admin Own Never;
    ConfigInvalid "config-invalid" Error Admin Own Never;
}

impl Code {
    pub fn name(self) -> &'static str {
        self.entry().name
    }

    pub fn summary(self) -> &'static str {
        self.entry().explanation.lines().next().unwrap_or_default()
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Code {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL.iter().copied().find(|code| code.name() == name).ok_or_else(|| {
            let names: Vec<&str> = Self::ALL.iter().map(|code| code.name()).collect();
            text::not_one_of("finding code", name, &names)
        })
    }
}

impl TryFrom<String> for Code {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl From<Code> for &str {
    fn from(code: Code) -> Self {
        code.name()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_code_is_explained_with_cause_evidence_and_cure() {
        for code in Code::ALL {
            for part in ["**Cause.**", "**Evidence.**", "**Cure.**"] {
                assert!(code.entry().explanation.contains(part), "{code} lacks {part}");
            }
            assert_eq!(code.name().parse(), Ok(*code));
        }
    }

    #[test]
    fn a_misspelt_code_names_the_nearest() {
        let error = "mask-mismach".parse::<Code>().unwrap_err();
        assert!(error.contains("did you mean `mask-mismatch`?"), "{error}");
    }
}
