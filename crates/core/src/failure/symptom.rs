//! What a failure looks like, and the causes that can look so.

use crate::code::Code::{self, *};

macro_rules! symptoms {
    ($($symptom:ident $name:literal $meaning:literal [$($cause:ident),*];)*) => {
        /// The more telling come first.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Symptom { $($symptom),* }

        impl Symptom {
            /// As `lines.tsv` has it.
            pub fn named(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$symptom),)* _ => None }
            }

            pub fn meaning(self) -> &'static str {
                match self { $(Self::$symptom => $meaning),* }
            }

            /// In the order in which they are tested.
            pub fn causes(self) -> &'static [Code] {
                match self { $(Self::$symptom => &[$($cause),*]),* }
            }
        }
    };
}

symptoms! {
    Cancelled "cancelled" "Slurm ended the job" [];
    Harmless "harmless" "a healthy program prints it too" [];
    CpuBuild "cpu-build" "the program has no GPU support" [FrameworkCpuOnly];
    Stub "stub" "CUDA got the stub of the driver's library"
        [LibcudaStub, ContainerNoGpu, GpuNotRequested];
    DamagedLibrary "damaged-library" "a library's file is damaged" [LibcudaDamaged];
    Mismatch "mismatch" "the driver's library and its kernel module do not match"
        [DriverMismatch, LibcudaCompat];
    OldDriver "old-driver" "CUDA calls the driver too old"
        [ContainerNoGpu, LibcudaStub, LibcudaDamaged, LibcudaMissing, DriverMissing, DriverTooOld,
         GpuNotRequested];
    NewPtx "new-ptx" "the driver cannot compile the program's PTX" [ArchUnsupported, DriverTooOld];
    NoKernel "no-kernel" "the program has no code for the GPU" [ArchUnsupported];
    PeerMemory "peer-memory" "a task cannot open another's GPU memory" [GpuBoundPerTask];
    DuplicateGpu "duplicate-gpu" "NCCL has two ranks on one GPU"
        [LauncherNested, RanksExceedGpus, RanksShareGpu];
    Ordinal "ordinal" "CUDA has no device of that number"
        [MaskInvalid, MaskMismatch, RanksExceedGpus, GpuOrdinal, GpuNotRequested];
    MaskParse "mask-parse" "the program cannot read its mask" [MaskNotNumbers];
    Busy "busy" "CUDA calls the GPU busy" [GpuBusy, GpuExclusive, GpuUnhealthy];
    OutOfMemory "out-of-memory" "CUDA is out of memory" [GpuBusy, AddressSpaceLow, GpuOutOfMemory];
    NotReady "not-ready" "CUDA calls the system not yet initialized" [FabricNotReady];
    Hardware "hardware" "the GPU reports a fault" [GpuLost, GpuUnhealthy];
    NoDriver "no-driver" "the program finds no NVIDIA driver"
        [GpuNotRequested, ContainerNoGpu, DriverMissing, LibcudaDamaged, LibcudaMissing, LibcudaStub];
    NoDevice "no-device" "the program finds no GPU"
        [GpuNotRequested, DriverMissing, GpuLost, GpuMissing, GpuDenied, MaskInvalid, MaskMismatch,
         ContainerNoGpu, LibcudaStub, LibcudaCompat, LibcudaDamaged, LibcudaMissing, DriverTooOld,
         LibraryMissing, FrameworkCpuOnly, MaskHidden, DriverMismatch, UvmMissing, FabricNotReady,
         GpuUnhealthy, RanksExceedGpus, GpuOrdinal];
    CudnnLibrary "cudnn-library" "cuDNN cannot load a library" [LibraryMissing];
    Symbol "symbol" "CUDA's libraries do not match each other" [LibraryShadowed];
    SymbolVersion "symbol-version" "a library is older than the program needs" [BuiltElsewhere];
    Library "library" "the loader cannot find a library" [ModuleUnavailable, LibraryMissing];
    IllegalInstruction "illegal-instruction" "the processor refuses an instruction" [BuiltElsewhere];
    Precompiled "precompiled" "precompiled code does not suit the node" [BuiltElsewhere];
    ExecFormat "exec-format" "the kernel cannot run the file" [BuiltElsewhere];
    StepRefused "step-refused" "srun refuses to start a step"
        [SlurmVariableInherited, GpuNotRequested, StepRefused];
    NoAddress "no-address" "torchrun cannot read its address" [RendezvousUnreachable];
    RankRange "rank-range" "a rank is not below the size of its run" [LauncherMismatch];
    Uneven "uneven" "the program cannot share its work out among its GPUs" [RanksUneven];
    NoMpi4py "no-mpi4py" "the program asks for mpi4py" [PmiSingletons];
    NoToolkit "no-toolkit" "the program finds no CUDA compiler" [ToolkitMissing];
    NoRank "no-rank" "torch lacks the variables of a launcher" [LauncherMissing];
    NoSlurmVariable "no-slurm-variable" "one of Slurm's variables is not set" [SlurmVariableUnset];
    OpenFiles "open-files" "the program can open no more files" [UlimitLow];
    Threads "threads" "the program can start no more threads or processes" [UlimitLow];
    SocketPath "socket-path" "the path of a socket is too long" [TmpdirUnusable];
    SessionFolder "session-folder" "Open MPI cannot make its temporary folder" [TmpdirUnusable];
    Pinning "pinning" "the program cannot pin itself to the CPUs that it chose" [CpusNotAllocated];
    PinningCall "pinning-call" "a traceback leads through the choice of CPUs" [CpusNotAllocated];
    NoModuleCommand "no-module-command" "the shell has no `module`" [ModuleUnavailable];
    NoCondaCommand "no-conda-command" "the shell has no `conda activate`" [ModuleUnavailable];
    NoDaemon "no-daemon" "mpirun cannot start its daemon on another node" [ModuleUnavailable];
    NoCommand "no-command" "a command is not found" [ModuleUnavailable];
    NoPythonModule "no-python-module" "Python cannot find a package" [ModuleUnavailable];
    MpiPlugin "mpi-plugin" "Slurm's MPI plugin does not load" [MpiTypeMissing, MpiPluginBroken];
    Singletons "singletons" "each rank starts as the only one" [PmiSingletons, PmiMismatch];
    Pmi "pmi" "MPI cannot reach its launcher"
        [PmiMismatch, MpiLauncherMismatch, PmiUsedUp, PmiFdStale, PmiInShell, MpiVariablesStale,
         LauncherMissing];
    Component "component" "Open MPI cannot open a component" [MpiTransportMissing];
    RequestedComponent "requested-component" "Open MPI lacks a component that it was asked for" [];
    Fabric "fabric" "MPI finds no way to send" [MpiTransportMissing];
    Memlock "memlock" "memory cannot be locked for RDMA" [MemlockLow];
    PortInUse "port-in-use" "the port for the rendezvous is taken"
        [LauncherNested, RendezvousUnreachable];
    Rendezvous "rendezvous" "the ranks did not meet"
        [LauncherNested, RendezvousUnreachable, LauncherMismatch];
    TaskCount "task-count" "Lightning's devices or nodes are not the job's" [LauncherMismatch];
    Interface "interface" "there is no such network interface" [InterfaceMissing];
    Slots "slots" "mpirun has too few slots" [RanksExceedCpus];
    GpuBuffers "gpu-buffers" "the MPI lacks GPU support" [MpiNoGpu];
    ProtectedMemory "protected-memory" "the program touched memory that is closed to it" [MpiNoGpu];
    NearStack "near-stack" "the program crashed at a high address" [StackLow, MpiNoGpu];
    Crash "crash" "the program crashed" [StackLow, MpiNoGpu];
    Caught "caught" "Fortran's runtime has reported a signal" [];
    MpiFrame "mpi-frame" "a backtrace leads through MPI" [];
    Frame "frame" "the program printed a backtrace" [];
    InvalidArgument "invalid-argument" "the kernel refused a call's arguments" [];
    NcclFailed "nccl-failed" "NCCL failed, and its warning says why" [];
    NcclArgument "nccl-argument" "NCCL refuses an argument" [LauncherMismatch];
    // The next four are in no row. This one is for last words that mention the GPU.
    AboutGpu "about-gpu" "the program complains of the GPU"
        [GpuNotRequested, DriverMissing, GpuLost, GpuMissing, GpuDenied, MaskInvalid, MaskMismatch,
         ContainerNoGpu, LibcudaStub, LibcudaCompat, LibcudaDamaged, LibcudaMissing, DriverTooOld,
         ArchUnsupported, LibraryMissing, FrameworkCpuOnly, MaskHidden];
    SilentMpirun "silent-mpirun" "mpirun failed, and no word of its own is seen"
        [LauncherNested, RanksExceedCpus];
    // These two are for a step whose output cannot be read, or says nothing.
    Segfault "segfault" "the step died of a segmentation fault" [StackLow];
    Unread "unread" "the step failed"
        [AddressSpaceLow, RendezvousUnreachable, InterfaceMissing];
    Echo "echo" "it follows from another failure" [];
    Own "own" "the job has a reason of its own" [];
}

impl Symptom {
    /// Whether it is the sign of a failure that we may explain.
    pub fn has_cause(self) -> bool {
        !matches!(
            self,
            Self::Cancelled | Self::Harmless | Self::Echo | Self::Own
        )
    }

    /// Whether it points to the GPU, MPI or the environment without the node's facts. A command or
    /// a package that is not found is most often misspelt or not installed.
    pub fn tells_by_itself(self) -> bool {
        let is_of_crash = (Self::ProtectedMemory..=Self::Frame).contains(&self);
        let needs_another_line = matches!(
            self,
            Self::PinningCall | Self::InvalidArgument | Self::NcclFailed | Self::NcclArgument
        );
        let is_not_found = matches!(self, Self::NoCommand | Self::NoPythonModule);
        self.has_cause() && !is_of_crash && !needs_another_line && !is_not_found
    }

    /// Whether it says enough for a cause to be confirmed without the program's own files.
    pub fn is_definite(self) -> bool {
        self != Self::AboutGpu
    }

    /// Whether it may follow from a complaint that was printed earlier.
    pub fn is_vague(self) -> bool {
        matches!(
            self,
            Self::NoDevice | Self::AboutGpu | Self::NoCommand | Self::NoPythonModule
        )
    }

    /// A program that has got over one of these fails of nothing later for it.
    pub fn is_passing(self) -> bool {
        (Self::NoSlurmVariable..=Self::PinningCall).contains(&self)
    }

    /// Whether it is worth saying what was ruled out. Running out of memory is most often the job's
    /// own doing.
    pub fn is_of_gpu_or_mpi(self) -> bool {
        let of_gpu = (Self::CpuBuild..=Self::Symbol).contains(&self)
            && !matches!(self, Self::OutOfMemory | Self::DamagedLibrary);
        of_gpu || (Self::MpiPlugin..=Self::GpuBuffers).contains(&self)
    }
}
