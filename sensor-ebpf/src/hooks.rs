//! The hooks at the security layer. They get what the kernel has resolved or copied, however the
//! operation was asked for, so nothing that a process does meanwhile can mislead them.
//!
//! They run before the operation. Its outcome follows from the syscall probe (see `stages`).

use aya_ebpf::{
    macros::{fexit, lsm},
    programs::{FExitContext, LsmContext},
};
use sensor_common::{
    call::{Operation, Shape, is_no_action},
    field::Field,
    record::{Source, Urgency},
};

use crate::{
    arguments::Syscall,
    descriptors, files, halts,
    kernel::{Memory, Object, error_in, hook_argument},
    maps::actor,
    paths::{push_dentry, push_kernel_name, push_no_name},
    record::Record,
    sockets::{self, Address, is_inet, takes_address},
    stages,
};

/// `__FMODE_EXEC`: the kernel opens a program for an exec.
const OPEN_FOR_EXEC: u32 = 0x20;
const EAGAIN: u8 = 11;

/// On the function that every open by name goes through. LSM's `file_open` sees no open that
/// permissions refuse, and sees those of overlayfs twice.
#[fexit]
pub fn hook_open(context: FExitContext) {
    let Some(member) = actor() else { return };
    let [folder, name, how, file] = [0, 1, 2, 3].map(|index| hook_argument(&context, index));
    let (flags, error): (u32, _) = (how.get(Field::OpenFlags), error_in(file.0 as i64));
    // io_uring first tries an open without waiting, and then again.
    if flags & OPEN_FOR_EXEC != 0 || error == EAGAIN || is_no_action(error) {
        return;
    }
    Record::lend(&member, Operation::Open, |record| {
        stages::witness(record, |shape| shape == Shape::Open);
        (record.header().detail, record.header().error) = (flags.into(), error);
        if error == 0 {
            return files::report_file(record, file);
        }
        record.header().urgency = Urgency::Suspect;
        push_kernel_name(record, folder.0 as i32, name.get(Field::FilenameText));
        record.submit();
    });
}

/// `folder` is a `struct path` on the mount of both dentries. `from` may be null.
#[inline(never)]
fn report_change(operation: Operation, detail: u64, folder: Object, from: Object, to: Object) {
    let Some(member) = actor() else { return };
    Record::lend(&member, operation, |record| {
        stages::witness(record, |shape| shape == Shape::Names);
        record.header().detail = detail;
        let mount = folder.follow(Field::PathMount);
        if !from.is_null() {
            push_dentry(record, mount, from);
            push_no_name(record);
        }
        push_dentry(record, mount, to);
        push_no_name(record);
        record.submit();
    });
}

/// For the hooks that take a folder and a dentry in it.
#[inline(always)]
fn report_entry(context: &LsmContext, operation: Operation) -> i32 {
    report_change(operation, 0, hook_argument(context, 0), Object(0), hook_argument(context, 1));
    halts::verdict()
}

#[lsm(hook = "path_unlink")]
pub fn hook_unlink(context: LsmContext) -> i32 {
    report_entry(&context, Operation::Unlink)
}

#[lsm(hook = "path_rmdir")]
pub fn hook_rmdir(context: LsmContext) -> i32 {
    report_entry(&context, Operation::Rmdir)
}

#[lsm(hook = "path_mkdir")]
pub fn hook_mkdir(context: LsmContext) -> i32 {
    report_entry(&context, Operation::Mkdir)
}

#[lsm(hook = "path_symlink")]
pub fn hook_symlink(context: LsmContext) -> i32 {
    report_entry(&context, Operation::Symlink)
}

#[lsm(hook = "path_link")]
pub fn hook_link(context: LsmContext) -> i32 {
    let [from, folder, to] = [0, 1, 2].map(|index| hook_argument(&context, index));
    report_change(Operation::Link, 0, folder, from, to);
    halts::verdict()
}

#[lsm(hook = "path_rename")]
pub fn hook_rename(context: LsmContext) -> i32 {
    let [folder, from, to, flags] = [0, 1, 3, 4].map(|index| hook_argument(&context, index));
    report_change(Operation::Rename, (flags.0 as u32).into(), folder, from, to);
    halts::verdict()
}

#[lsm(hook = "path_chmod")]
pub fn hook_chmod(context: LsmContext) -> i32 {
    let [path, mode] = [0, 1].map(|index| hook_argument(&context, index));
    let dentry = path.follow(Field::PathDentry);
    report_change(Operation::Chmod, (mode.0 as u16).into(), path, Object(0), dentry);
    halts::verdict()
}

#[inline(always)]
fn report_send(operation: Operation, socket: Object, address: &Address) {
    let Some(member) = actor().filter(|_| address.start != 0) else { return };
    let sock = socket.follow(Field::SocketSock);
    // Once a Unix socket's call has ended, its peer says which file the name led to. An abstract
    // name leads to none.
    if is_inet(sock)
        || address.is_abstract()
        || !Syscall::running().is_some_and(|syscall| takes_address(syscall.shape()))
    {
        Record::lend(&member, operation, |record| {
            stages::witness(record, takes_address);
            sockets::report(record, sock, address);
        });
    }
}

#[lsm(hook = "socket_connect")]
pub fn hook_connect(context: LsmContext) -> i32 {
    let [socket, start, length] = [0, 1, 2].map(|index| hook_argument(&context, index));
    let address = Address { memory: Memory::Kernel, start: start.0, length: length.0 as u32 };
    report_send(Operation::Connect, socket, &address);
    halts::verdict()
}

/// Every write to a socket passes here.
#[lsm(hook = "socket_sendmsg")]
pub fn hook_send(context: LsmContext) -> i32 {
    if actor().is_some() {
        let address = Address::of_message(hook_argument(&context, 1));
        report_send(Operation::Datagram, hook_argument(&context, 0), &address);
    }
    halts::verdict()
}

#[lsm(hook = "file_receive")]
pub fn hook_receive(context: LsmContext) -> i32 {
    if let Some(member) = actor() {
        Record::lend(&member, Operation::Receive, |record| {
            record.header().source = Source::Received;
            descriptors::report(record, hook_argument(&context, 0));
        });
    }
    0
}
