//! Paths, found by walking dentries up through their mounts. Tracepoints may not call `bpf_d_path`.

use sensor_common::{
    field::Field,
    record::{PART_CUT, PART_DETACHED, PATH_LIMIT, Tag, Urgency},
};

use crate::{
    kernel::{GO_ON, Object, STOP, mount_namespace, open_file, read_kernel, read_user, repeat},
    maps::{CANDIDATE_NAMES, SENSITIVE_NAMES},
    record::{Memory, Record},
};

pub const AT_FDCWD: i32 = -100;
pub const COMPONENT_LIMIT: u32 = 256;
/// Enough for a path of one-letter names, and the mounts between them.
const STEP_LIMIT: u32 = PATH_LIMIT as u32;

/// Adds the path of a `struct path`, up to the root of its mount namespace.
///
/// The walk passes a `chroot`, so that changing root hides no file's real place.
#[inline(never)]
pub fn push_path(mut record: &mut Record, path: Object) {
    record.open_part();
    record.dentry = path.follow(Field::PathDentry);
    record.mount = path.follow(Field::PathMount).container(Field::MountVfs);
    // Cut until the walk says otherwise.
    record.part_flags = PART_CUT;
    if !record.dentry.is_null() {
        repeat(STEP_LIMIT, &mut record, step_up);
    }
    record.close_part(Tag::Path, 0);
}

extern "C" fn step_up(_round: u64, record: &mut &mut Record) -> u64 {
    let (dentry, mount) = (record.dentry, record.mount);
    if dentry == mount.follow(Field::MountRoot) {
        let parent = mount.follow(Field::MountParent);
        if parent == mount {
            record.part_flags = 0;
            return STOP;
        }
        record.dentry = mount.follow(Field::MountPoint);
        record.mount = parent;
        return GO_ON;
    }
    if record.part_length() > PATH_LIMIT {
        return STOP;
    }
    let name = dentry.get(Field::DentryName);
    let prefix = record.append_string::<COMPONENT_LIMIT>(Memory::Kernel, name);
    if record.header().urgency == Urgency::Bulk && SENSITIVE_NAMES.get_ptr(prefix).is_some() {
        record.header().urgency = Urgency::Suspect;
    }
    if record.seeks_candidate != 0 && CANDIDATE_NAMES.get_ptr(prefix).is_some() {
        record.seeks_candidate = 0;
    }
    record.dentry = dentry.follow(Field::DentryParent);
    if record.dentry == dentry {
        record.part_flags = PART_DETACHED;
        return STOP;
    }
    GO_ON
}

#[inline(always)]
pub fn push_file_path(record: &mut Record, file: Object) {
    push_path(record, file.at(Field::FilePath));
}

/// Adds the folder from which a name starts, and the name. A null name is empty.
#[inline(never)]
pub fn push_user_name(record: &mut Record, folder: i32, name: u64) {
    push_start(record, folder, read_user::<[u8; 1]>(name) == *b"/");
    record.open_part();
    if name != 0 {
        record.append_string::<{ PATH_LIMIT as u32 }>(Memory::User, name);
    }
    record.close_part(Tag::Name, mount_namespace());
}

/// As `push_user_name`, for a name that the kernel has already copied.
#[inline(always)]
pub fn push_kernel_name(record: &mut Record, name: u64) {
    push_start(record, AT_FDCWD, read_kernel::<[u8; 1]>(name) == *b"/");
    record.open_part();
    record.append_string::<{ PATH_LIMIT as u32 }>(Memory::Kernel, name);
    record.close_part(Tag::Name, mount_namespace());
}

#[inline(always)]
fn push_start(record: &mut Record, folder: i32, absolute: bool) {
    let filesystem = Object::current_task().follow(Field::TaskFs);
    let start = if absolute {
        filesystem.at(Field::FsRoot)
    } else if folder == AT_FDCWD {
        filesystem.at(Field::FsWorkingFolder)
    } else {
        open_file(folder as u32).at(Field::FilePath)
    };
    push_path(record, start);
}
