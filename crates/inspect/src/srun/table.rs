//! The options of srun 22.05 to 26.05 that leave the program and its libraries as they are, or that
//! are followed.

/// Left out on purpose, so that they put a launch in doubt: `--multi-prog`, heterogeneous groups,
/// containers, `--bcast`, `--task-prolog`, other clusters, other users, external launchers, and
/// those that launch nothing.
pub const OPTIONS: &str = "
    ntasks,n= nodes,N= mpi= gres= partition,p= time,t= cpus-per-task,c= gpus,G= chdir,D= export= \
                           gpu-preflight?
    jobid=

    accel-bind= account,A= acctg-freq= bb= bbf= begin,b= comment= constraint,C= core-spec,S= \
                           cores-per-socket=
    cpu-bind= cpu_bind= cpu-freq= cpus-per-gpu= deadline= delay-boot= dependency,d= \
                           distribution,m= epilog= error,e=
    exclude,x= extra= extra-node-info,B= gpu-bind= gpu-freq= gpus-per-node= gpus-per-socket= \
                           gpus-per-task=
    gres-flags= hint= ignore-signals= input,i= job-name,J= licenses,L= mail-type= mail-user= \
                           mcs-label= mem= mem-bind=
    mem-per-cpu= mem-per-gpu= mincpus= msg-timeout= network= nodefile,F= nodelist,w= \
                           ntasks-per-core= ntasks-per-gpu=
    ntasks-per-node= ntasks-per-socket= ntasks-per-tres= open-mode= output,o= power= prefer= \
                           priority= profile=
    prolog= qos,q= relative,r= reservation= segment= signal= slurmd-debug= sockets-per-node= \
                           switches= task-epilog=
    tasks-per-node= thread-spec= threads,T= threads-per-core= time-min= tmp= treewidth= tres-bind= \
                           tres-per-task=
    wait,W= wckey=

    exclusive? immediate,I? kill-on-bad-exit,K? nice? no-kill,k? oom-kill-step? overlap? \
                           propagate? pty? resv-ports? x11?

    consolidate-segments contiguous disable-status,X exact hold,H label,l overcommit,O \
                           oversubscribe,s preserve-env,E
    quiet,Q quit-on-interrupt reboot spread-job spread-segments stepmgr unbuffered,u use-min-nodes \
                           verbose,v
    wait-for-children whole";

/// The variables that do what the options left out do.
pub const DOUBTS: &[&str] = &[
    "PYXIS_CONTAINER_IMAGE",
    "PYXIS_CONTAINER_NAME",
    "SLURM_BCAST",
    "SLURM_CLUSTERS",
    "SLURM_CONTAINER",
    "SLURM_HET_SIZE",
    "SLURM_REMOTE_CWD",
    "SLURM_SPANK__SLURM_SPANK_OPTION_pyxis_container_image",
    "SLURM_SPANK__SLURM_SPANK_OPTION_pyxis_container_name",
    "SLURM_SRUN_MULTI",
    "SLURM_TASK_PROLOG",
    "SLURM_WORKING_DIR",
    "SRUN_CONTAINER",
    "SRUN_CONTAINER_ID",
];
