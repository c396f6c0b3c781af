//! Fork, exec and exit: who is watched.
//!
//! The scheduler's tracepoints see every way of doing each, and fork fires before the child runs.

use aya_ebpf::{
    bindings::bpf_pidns_info, helpers::generated, macros::raw_tracepoint,
    programs::RawTracePointContext,
};
use aya_log_ebpf::warn;
use sensor_common::{
    LAUNCHED, Member,
    call::Operation,
    field::Field,
    record::{ARGUMENTS_LIMIT, Tag},
};

use crate::{
    datagrams, descriptors, discovery,
    kernel::{
        Memory, Object, current_credentials, file_info, has_ended, mount_namespace, open_file,
        pid_level, process_id,
    },
    maps::{
        LAUNCHER, MEMBERS, confirmed_as, count_loss, current_tgid, dismiss, enrol, is_watched,
        member,
    },
    output,
    paths::{AT_FDCWD, push_file_path, push_kernel_name, push_path},
    pid_filter::{self, calls},
    record::{Probe, Record},
    shares::{self, Refusal},
    sockets::{End, push_socket, sock_of},
};

const EAGAIN: u8 = 11;

#[raw_tracepoint(tracepoint = "sched_process_fork")]
pub fn on_fork(context: RawTracePointContext) {
    admit(&context, Object(context.arg(1)));
}

#[inline(always)]
fn admit(context: &RawTracePointContext, child: Object) -> Option<()> {
    let (parent_tgid, tgid) = (current_tgid(), child.get::<u32>(Field::TaskTgid));
    if tgid == parent_tgid {
        return None; // A thread.
    }
    let parent = member(parent_tgid).filter(is_watched).or_else(take_launcher)?;
    let (member, place) = (heir(&parent, child), shares::place_child(parent_tgid, &parent));
    // Even if it is refused here: the crowd may have gone by the time that `keep_fork` runs.
    pid_filter::set(tgid, calls::ALL);
    if !place.is_ok_and(|account| enrol(tgid, &member, account)) {
        count_loss(member.session);
        warn!(context, "too many watched processes: {} is not followed", member.pid);
        if place == Err(Refusal::OwnLimit) {
            let record = Record::begin(Probe::Fork, &parent, Operation::Fork)?;
            record.header().error = EAGAIN;
            record.submit();
        }
        return None;
    }
    datagrams::note_fork(&parent, &member);
    let record = Record::begin(Probe::Fork, &member, Operation::Fork)?;
    record.submit();
    Some(())
}

#[inline(always)]
pub fn heir(parent: &Member, child: Object) -> Member {
    Member {
        start: child.get(Field::TaskStart),
        pid: process_id(child, parent.pid_level),
        ppid: parent.pid,
        repeats: 0,
        ..*parent
    }
}

/// Where the current process is the launcher, uses up its one launch.
#[inline(always)]
fn take_launcher() -> Option<Member> {
    // SAFETY: an array's entries are never freed, and only the launcher's fork writes this one.
    let launcher = unsafe { &mut *LAUNCHER.get_ptr_mut(0)? };
    if launcher.is_expected == 0 {
        return None;
    }
    let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
    let (device, inode) = (launcher.namespace_device, launcher.namespace_inode);
    let size = size_of::<bpf_pidns_info>() as u32;
    // SAFETY: `ids` has the size that is passed. In another namespace the helper zeroes it.
    unsafe { generated::bpf_get_ns_current_pid_tgid(device, inode, &raw mut ids, size) };
    if ids.tgid != launcher.pid {
        return None;
    }
    launcher.is_expected = 0;
    Some(Member {
        start: 0,
        session: LAUNCHED,
        pid: launcher.pid,
        ppid: 0,
        pid_level: pid_level(Object::current_task()),
        launching: 1,
        speaks_dns: 0,
        repeats: 0,
    })
}

#[raw_tracepoint(tracepoint = "sched_process_exec")]
pub fn on_exec(context: RawTracePointContext) {
    report_exec(Object(context.arg(0)), Object(context.arg(2)));
}

#[inline(always)]
fn report_exec(task: Object, exec: Object) -> Option<()> {
    discovery::consider(task, exec);
    // SAFETY: the map is preallocated, and the process is down to this one thread.
    let member = unsafe { &mut *MEMBERS.get_ptr_mut(current_tgid())? };
    (member.launching, member.speaks_dns) = (0, 0);
    pid_filter::set(current_tgid(), calls::MOST);
    if !is_watched(member) {
        return None;
    }
    let record = Record::begin(Probe::Exec, member, Operation::Exec)?;
    output::reset(record);
    record.push(Tag::Credentials, current_credentials());
    record.push(Tag::MountNamespace, mount_namespace());
    push_stream(record, 0);
    push_stream(record, 1);
    push_stream(record, 2);

    let memory = task.follow(Field::TaskMemory);
    let program = memory.follow(Field::MemoryProgram);
    record.push(Tag::File, file_info(program));
    push_file_path(record, program);
    push_path(record, task.follow(Field::TaskFs).at(Field::FsWorkingFolder));

    let (start, end): (u64, u64) =
        (memory.get(Field::MemoryArgStart), memory.get(Field::MemoryArgEnd));
    // For a script the kernel has moved on to its interpreter, and kept only the name.
    let name = exec.get::<u64>(Field::ExecFilename);
    if name != exec.get::<u64>(Field::ExecInterpreter) {
        push_kernel_name(record, AT_FDCWD, name);
    }
    let length = end.wrapping_sub(start);
    record.push_bytes::<ARGUMENTS_LIMIT>(Tag::Arguments, Memory::User, start, length);
    record.submit();
    descriptors::report_inherited(record);
    Some(())
}

#[inline(never)]
fn push_stream(record: &mut Record, descriptor: u32) {
    let file = open_file(descriptor);
    record.push(Tag::File, file_info(file));
    push_socket(record, sock_of(file), End::Peer);
}

#[raw_tracepoint(tracepoint = "sched_process_exit")]
pub fn on_exit(context: RawTracePointContext) {
    report_exit(Object(context.arg(0)));
}

#[inline(always)]
fn report_exit(task: Object) -> Option<()> {
    let tgid = current_tgid();
    // The leader may leave first: a process ends with its last thread.
    if !has_ended(task) {
        return None;
    }
    pid_filter::set(tgid, calls::NONE);
    let Some(member) = member(tgid) else {
        // A predecessor's `keep_exit` may have run first, and it knows only its own seats.
        shares::unseat(tgid);
        return None;
    };
    datagrams::note_exit(&member);
    // Two threads can both find none left; only one of them removes the entry.
    let record = Record::begin(Probe::Exit, &member, Operation::Exit)?;
    dismiss(tgid).then_some(())?;
    confirmed_as(member.session)?;
    record.header().repeats = member.repeats;
    record.submit();
    Some(())
}
