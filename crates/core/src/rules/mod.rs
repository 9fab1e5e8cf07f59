//! The registry of findings: a line here, and a file beside this one, for each code.
//!
//! Checks run, and their repairs are tried, in this order.

#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub(crate) use self::cause_unknown::ruled_out;
pub use self::gpu_unused::not_seen_within as gpu_unused;
pub use self::mpirun_in_step::daemons_wait;
pub use self::srun_in_step::inner_srun_waits;
use crate::code::Rule;

macro_rules! registry {
    ($(mod $module:ident => $code:ident $name:literal;)*) => {
        $(mod $module;)*

        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String", into = "&str")]
        pub enum Code { $($code),* }

        impl Code {
            pub const ALL: &[Code] = &[$(Code::$code),*];
            pub const NAMES: &[&str] = &[$($name),*];

            pub fn rule(self) -> &'static Rule {
                match self { $(Code::$code => &$module::RULE),* }
            }
        }
    };
}

registry! {
    mod driver_missing => DriverMissing "driver-missing";
    mod driver_mismatch => DriverMismatch "driver-mismatch";
    mod uvm_missing => UvmMissing "uvm-missing";
    mod gpu_lost => GpuLost "gpu-lost";
    mod gpu_unhealthy => GpuUnhealthy "gpu-unhealthy";
    mod fabric_not_ready => FabricNotReady "fabric-not-ready";
    mod gpu_busy => GpuBusy "gpu-busy";
    mod check_incomplete => CheckIncomplete "check-incomplete";
    mod gpu_missing => GpuMissing "gpu-missing";
    mod gpu_denied => GpuDenied "gpu-denied";
    mod gpu_unconfined => GpuUnconfined "gpu-unconfined";
    mod gpu_bound_per_task => GpuBoundPerTask "gpu-bound-per-task";
    mod gpu_not_requested => GpuNotRequested "gpu-not-requested";
    mod step_without_gpu => StepWithoutGpu "step-without-gpu";
    mod mask_invalid => MaskInvalid "mask-invalid";
    mod mask_mismatch => MaskMismatch "mask-mismatch";
    mod mask_missing => MaskMissing "mask-missing";
    mod mask_hidden => MaskHidden "mask-hidden";
    mod mask_order => MaskOrder "mask-order";
    mod mask_foreign => MaskForeign "mask-foreign";
    mod export_disabled => ExportDisabled "export-disabled";
    mod mpi_variables_stale => MpiVariablesStale "mpi-variables-stale";
    mod pmi_mismatch => PmiMismatch "pmi-mismatch";
    mod pmi_singletons => PmiSingletons "pmi-singletons";
    mod pmi_in_shell => PmiInShell "pmi-in-shell";
    mod pmi_used_up => PmiUsedUp "pmi-used-up";
    mod pmi_fd_stale => PmiFdStale "pmi-fd-stale";
    mod mpi_launcher_mismatch => MpiLauncherMismatch "mpi-launcher-mismatch";
    mod mpirun_in_step => MpirunInStep "mpirun-in-step";
    mod srun_in_step => SrunInStep "srun-in-step";
    mod mpi_no_gpu => MpiNoGpu "mpi-no-gpu";
    mod memlock_low => MemlockLow "memlock-low";
    mod cuda_init_failed => CudaInitFailed "cuda-init-failed";
    mod libcuda_missing => LibcudaMissing "libcuda-missing";
    mod libcuda_damaged => LibcudaDamaged "libcuda-damaged";
    mod libcuda_stub => LibcudaStub "libcuda-stub";
    mod libcuda_compat => LibcudaCompat "libcuda-compat";
    mod driver_too_old => DriverTooOld "driver-too-old";
    mod arch_unsupported => ArchUnsupported "arch-unsupported";
    mod arch_jit => ArchJit "arch-jit";
    mod framework_cpu_only => FrameworkCpuOnly "framework-cpu-only";
    mod library_missing => LibraryMissing "library-missing";
    mod library_shadowed => LibraryShadowed "library-shadowed";
    mod container_no_gpu => ContainerNoGpu "container-no-gpu";
    mod gpu_unused => GpuUnused "gpu-unused";
    mod gpu_ordinal => GpuOrdinal "gpu-ordinal";
    mod gpu_exclusive => GpuExclusive "gpu-exclusive";
    mod gpu_out_of_memory => GpuOutOfMemory "gpu-out-of-memory";
    mod address_space_low => AddressSpaceLow "address-space-low";
    mod request_ignored => RequestIgnored "request-ignored";
    mod module_unavailable => ModuleUnavailable "module-unavailable";
    mod slurm_variable_inherited => SlurmVariableInherited "slurm-variable-inherited";
    mod step_refused => StepRefused "step-refused";
    mod mpi_type_missing => MpiTypeMissing "mpi-type-missing";
    mod mpi_transport_missing => MpiTransportMissing "mpi-transport-missing";
    mod stack_low => StackLow "stack-low";
    mod ulimit_low => UlimitLow "ulimit-low";
    mod tmpdir_unusable => TmpdirUnusable "tmpdir-unusable";
    mod cpus_not_allocated => CpusNotAllocated "cpus-not-allocated";
    mod slurm_variable_unset => SlurmVariableUnset "slurm-variable-unset";
    mod mask_not_numbers => MaskNotNumbers "mask-not-numbers";
    mod toolkit_missing => ToolkitMissing "toolkit-missing";
    mod launcher_missing => LauncherMissing "launcher-missing";
    mod built_elsewhere => BuiltElsewhere "built-elsewhere";
    mod launcher_nested => LauncherNested "launcher-nested";
    mod launcher_mismatch => LauncherMismatch "launcher-mismatch";
    mod rendezvous_unreachable => RendezvousUnreachable "rendezvous-unreachable";
    mod ranks_exceed_gpus => RanksExceedGpus "ranks-exceed-gpus";
    mod ranks_exceed_cpus => RanksExceedCpus "ranks-exceed-cpus";
    mod ranks_share_gpu => RanksShareGpu "ranks-share-gpu";
    mod ranks_uneven => RanksUneven "ranks-uneven";
    mod ntasks_overridden => NtasksOverridden "ntasks-overridden";
    mod interface_missing => InterfaceMissing "interface-missing";
    mod rdma_unused => RdmaUnused "rdma-unused";
    mod cause_unknown => CauseUnknown "cause-unknown";
    mod gres_invalid => GresInvalid "gres-invalid";
    mod gres_unlisted => GresUnlisted "gres-unlisted";
    mod gres_missing => GresMissing "gres-missing";
    mod gres_duplicate => GresDuplicate "gres-duplicate";
    mod gres_order => GresOrder "gres-order";
    mod gres_no_mask => GresNoMask "gres-no-mask";
    mod gres_foreign_mask => GresForeignMask "gres-foreign-mask";
    mod devices_unconstrained => DevicesUnconstrained "devices-unconstrained";
    mod mpi_plugin_broken => MpiPluginBroken "mpi-plugin-broken";
    mod plugstack_missing => PlugstackMissing "plugstack-missing";
    mod plugstack_line => PlugstackLine "plugstack-line";
    mod plugstack_order => PlugstackOrder "plugstack-order";
    mod plugin_incompatible => PluginIncompatible "plugin-incompatible";
    mod task_prolog_later => TaskPrologLater "task-prolog-later";
    mod admin_comment_taken => AdminCommentTaken "admin-comment-taken";
    mod comment_not_stored => CommentNotStored "comment-not-stored";
    mod file_untrusted => FileUntrusted "file-untrusted";
    mod config_invalid => ConfigInvalid "config-invalid";
}
