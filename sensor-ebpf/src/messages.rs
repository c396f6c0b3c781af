//! The `msghdr`s of `sendmsg`, `recvmsg` and their kin, as the process holds them.

use sensor_common::call::{Operation, Shape};

use crate::{
    arguments::Syscall,
    descriptors, dns,
    kernel::{GO_ON, STOP, Typed, open_file, read_user, repeat},
    once::checked_once,
    record::Record,
    sockets::{self, Address, sock_of},
};

const MESSAGE_LIMIT: i64 = 1024;
/// More than fit one message: the kernel passes 253 descriptors at most.
const CONTROL_STEP_LIMIT: u32 = 512;
/// `SOL_SOCKET` and `SCM_RIGHTS`, side by side.
const PASSES_DESCRIPTORS: u64 = 1 << 32 | 1;

/// Each member takes up one word.
#[derive(Clone, Copy)]
enum Member {
    Name,
    NameLength,
    Vectors,
    VectorCount,
    Control,
    ControlLength,
    /// In an `mmsghdr`, after the flags.
    Transferred = 7,
    End,
}

/// One `msghdr`.
#[derive(Clone, Copy)]
pub struct Message {
    pub start: u64,
    pub word: u64,
}

#[inline(always)]
pub fn read_word(address: u64, word: u64) -> u64 {
    if word == 8 { read_user(address) } else { read_user::<u32>(address).into() }
}

impl Message {
    #[inline(always)]
    fn of(syscall: &Syscall, index: u64) -> Self {
        let offset = index.wrapping_mul(Member::End as u64 * syscall.word);
        Self { start: syscall.argument(1).wrapping_add(offset), word: syscall.word }
    }

    #[inline(always)]
    fn place(&self, member: Member) -> u64 {
        self.start.wrapping_add(member as u64 * self.word)
    }

    #[inline(always)]
    fn get(&self, member: Member) -> u64 {
        read_word(self.place(member), self.word)
    }

    #[inline(always)]
    pub fn address(&self) -> Address {
        Address::of_user(self.get(Member::Name), read_user(self.place(Member::NameLength)))
    }
}

struct Batch<'a> {
    record: &'a mut Record,
    syscall: &'a Syscall,
    is_news: bool,
}

/// `is_news` is false where the addresses have been reported.
#[inline(always)]
pub fn report_call(record: &mut Record, syscall: &Syscall, is_news: bool) {
    let count = if syscall.shape() == Shape::Messages { syscall.result } else { 1 };
    repeat(
        count.clamp(1, MESSAGE_LIMIT) as u32,
        &mut Batch { record, syscall, is_news },
        take_next,
    );
}

extern "C" fn take_next(index: u64, Batch { record, syscall, is_news }: &mut Batch) -> u64 {
    report_message(record, syscall.registers, syscall.result, index, *is_news);
    // VERIFIER: beneath that function's frame, the stack would be too deep for this.
    if syscall.result >= 0 && syscall.operation() == Operation::Receive {
        report_passed(record, &Message::of(syscall, index));
    }
    GO_ON
}

checked_once! {
    pub fn report_message(record: &mut Record, registers: u64, result: i64, index: u64, is_news: bool) {
        if let Some(syscall) = Syscall::ended(Typed::current_task(), registers, result) {
            report_message_of(record, &syscall, index, is_news);
        }
    }
}

#[inline(always)]
fn report_message_of(record: &mut Record, syscall: &Syscall, index: u64, is_news: bool) {
    let sock = sock_of(open_file(syscall.argument(0) as u32));
    let message = Message::of(syscall, index);
    let (address, sends) = (message.address(), syscall.operation() == Operation::Datagram);
    if sends && is_news && address.start != 0 {
        record.header().operation = Operation::Datagram;
        sockets::report(record, sock, &address);
    }
    if syscall.result >= 0 && dns::is_conversation(sock, &address) {
        let length = match syscall.shape() {
            Shape::Messages => read_user::<u32>(message.place(Member::Transferred)).into(),
            _ => syscall.result as u64,
        };
        let (vectors, count) = (message.get(Member::Vectors), message.get(Member::VectorCount));
        let data = dns::Data::in_vectors(vectors, count, syscall.word, length);
        dns::report(record, syscall, sock, &address, &data);
    }
}

/// A walk through a message's control data, at the record's cursor.
struct Walk<'a> {
    record: &'a mut Record,
    word: u64,
    /// Where the current `cmsghdr`'s descriptors end.
    descriptors_end: u64,
    end: u64,
}

/// Reports the descriptors that have come with a message.
#[inline(always)]
pub fn report_passed(record: &mut Record, message: &Message) {
    let (start, length) = (message.get(Member::Control), message.get(Member::ControlLength));
    if length != 0 {
        walk_control(record, start, start.wrapping_add(length), message.word);
    }
}

checked_once! {
    pub fn walk_control(record: &mut Record, start: u64, end: u64, word: u64) {
        record.cursor = start;
        repeat(CONTROL_STEP_LIMIT, &mut Walk { record, word, descriptors_end: start, end }, step);
    }
}

extern "C" fn step(_round: u64, walk: &mut Walk) -> u64 {
    let (place, word) = (walk.record.cursor, walk.word);
    if place >= walk.end {
        return STOP;
    }
    if place < walk.descriptors_end {
        walk.record.cursor = place + 4;
        descriptors::report_received(walk.record, read_user(place));
        return GO_ON;
    }
    // The kernel writes credentials and security labels first, and descriptors after those.
    let length = read_word(place, word);
    if read_user::<u64>(place + word) == PASSES_DESCRIPTORS {
        walk.descriptors_end = place.wrapping_add(length);
        (walk.record.cursor, walk.end) = (place + word + 8, walk.descriptors_end);
    } else {
        walk.record.cursor = place.wrapping_add(length.max(1).wrapping_add(word - 1) & !(word - 1));
    }
    GO_ON
}
