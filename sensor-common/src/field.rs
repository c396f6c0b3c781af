//! The kernel struct members that the probes read.
//!
//! rustc emits no CO-RE relocations, so userspace looks each offset up in the running kernel's
//! BTF and hands the probes one table, indexed by [`Field`].

macro_rules! fields {
    ($($name:ident = $structure:literal . $member:literal,)*) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Field { $($name,)* }

        /// Each field's struct and member, in the order of [`Field`]. Dots lead into nested structs.
        pub const FIELD_NAMES: &[(&str, &str)] = &[$(($structure, $member),)*];
    };
}

fields! {
    TaskTgid = "task_struct"."tgid",
    TaskStart = "task_struct"."start_boottime",
    TaskLeader = "task_struct"."group_leader",
    TaskPid = "task_struct"."thread_pid",
    TaskSignal = "task_struct"."signal",
    TaskMemory = "task_struct"."mm",
    TaskFs = "task_struct"."fs",
    TaskFiles = "task_struct"."files",
    TaskCredentials = "task_struct"."cred",
    TaskNamespaces = "task_struct"."nsproxy",
    TaskStatus = "task_struct"."thread_info.status",
    TaskParent = "task_struct"."real_parent",
    TaskPidLinks = "task_struct"."pid_links",
    TaskCgroups = "task_struct"."cgroups",
    CgroupsUnified = "css_set"."dfl_cgrp",
    CgroupState = "cgroup"."self",
    CgroupParent = "cgroup"."self.parent",
    CgroupNode = "cgroup"."kn",
    NodeName = "kernfs_node"."name",
    PidTasks = "pid"."tasks",
    NumberNamespace = "upid"."ns",
    PidNamespaceInode = "pid_namespace"."ns.inum",
    PidLevel = "pid"."level",
    PidNumbers = "pid"."numbers",
    SignalLive = "signal_struct"."live",
    SignalCode = "kernel_siginfo"."si_code",
    MemoryProgram = "mm_struct"."exe_file",
    MemoryArgStart = "mm_struct"."arg_start",
    MemoryArgEnd = "mm_struct"."arg_end",
    FsRoot = "fs_struct"."root",
    FsWorkingFolder = "fs_struct"."pwd",
    FilesTable = "files_struct"."fdt",
    TableLength = "fdtable"."max_fds",
    TableFiles = "fdtable"."fd",
    NamespacesMount = "nsproxy"."mnt_ns",
    MountNamespaceInode = "mnt_namespace"."ns.inum",
    CredentialsUid = "cred"."uid",
    CredentialsEuid = "cred"."euid",
    CredentialsFsuid = "cred"."fsuid",
    CredentialsGid = "cred"."gid",
    CredentialsEgid = "cred"."egid",
    CredentialsFsgid = "cred"."fsgid",
    CredentialsEffective = "cred"."cap_effective",
    ExecFilename = "linux_binprm"."filename",
    ExecInterpreter = "linux_binprm"."interp",
    FilePath = "file"."f_path",
    FileInode = "file"."f_inode",
    FileMode = "file"."f_mode",
    FilePrivate = "file"."private_data",
    PathMount = "path"."mnt",
    PathDentry = "path"."dentry",
    DentryParent = "dentry"."d_parent",
    DentryName = "dentry"."d_name.name",
    MountVfs = "mount"."mnt",
    MountRoot = "mount"."mnt.mnt_root",
    MountParent = "mount"."mnt_parent",
    MountPoint = "mount"."mnt_mountpoint",
    InodeMode = "inode"."i_mode",
    InodeNumber = "inode"."i_ino",
    InodeGeneration = "inode"."i_generation",
    InodeLinks = "inode"."i_nlink",
    InodeSuper = "inode"."i_sb",
    InodePrivate = "inode"."i_private",
    ProcInode = "proc_inode"."vfs_inode",
    ProcPid = "proc_inode"."pid",
    SuperDevice = "super_block"."s_dev",
    SuperMagic = "super_block"."s_magic",
    SocketSock = "socket"."sk",
    SocketType = "socket"."type",
    SockFamily = "sock_common"."skc_family",
    SockPeerPort = "sock_common"."skc_dport",
    SockPeer4 = "sock_common"."skc_daddr",
    SockPeer6 = "sock_common"."skc_v6_daddr",
    SockLocalPort = "sock_common"."skc_num",
    SockLocal4 = "sock_common"."skc_rcv_saddr",
    SockLocal6 = "sock_common"."skc_v6_rcv_saddr",
    UnixPeer = "unix_sock"."peer",
    UnixPath = "unix_sock"."path",
}

pub const FIELD_COUNT: usize = FIELD_NAMES.len();
