//! Messages between the sensor's processes, over a Unix socket. Each follows its length, and may
//! bring descriptors.

use std::{
    io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
        unix::net::UnixStream,
    },
};

use borsh::{BorshDeserialize, BorshSerialize};
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::socket::{self, ControlMessage, ControlMessageOwned, MsgFlags, UnixCredentials, sockopt},
};

const MESSAGE_LIMIT: u32 = 64 << 20;
/// As many as the kernel passes at once. With room for fewer, the rest would stay open unseen.
const DESCRIPTOR_LIMIT: usize = 253;

pub struct Channel(UnixStream);

impl Channel {
    pub fn new(socket: impl Into<OwnedFd>) -> Self {
        Self(socket.into().into())
    }

    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        UnixStream::pair().map(|(ours, theirs)| (Self(ours), theirs.into()))
    }

    /// The one that a parent has given as standard input.
    pub fn from_parent() -> io::Result<Self> {
        io::stdin().as_fd().try_clone_to_owned().map(Self::new)
    }

    /// Who is at the other end, on the kernel's word.
    pub fn peer(&self) -> io::Result<UnixCredentials> {
        Ok(socket::getsockopt(&self.0, sockopt::PeerCredentials)?)
    }

    pub fn send(
        &self,
        message: &impl BorshSerialize,
        descriptors: &[BorrowedFd],
    ) -> io::Result<()> {
        self.send_bytes(&borsh::to_vec(message)?, descriptors)
    }

    pub fn receive<T: BorshDeserialize>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut bytes = Vec::new();
        let descriptors = self.receive_bytes(&mut bytes)?;
        Ok((borsh::from_slice(&bytes)?, descriptors))
    }

    pub fn send_bytes(&self, bytes: &[u8], descriptors: &[BorrowedFd]) -> io::Result<()> {
        let length = u32::try_from(bytes.len()).map_err(io::Error::other)?.to_ne_bytes();
        let numbers: Vec<RawFd> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
        let rights = (!numbers.is_empty()).then_some(ControlMessage::ScmRights(&numbers));
        let parts = [IoSlice::new(&length), IoSlice::new(bytes)];
        let (number, flags) = (self.0.as_raw_fd(), MsgFlags::MSG_NOSIGNAL);
        let sent = retry(|| socket::sendmsg::<()>(number, &parts, rights.as_slice(), flags, None))?;
        (&self.0).write_all(&length[sent.min(length.len())..])?;
        (&self.0).write_all(&bytes[sent.saturating_sub(length.len())..])
    }

    /// Replaces `bytes`. It fails with `UnexpectedEof` where the other end has gone.
    #[expect(unsafe_code, reason = "received descriptors arrive as plain numbers")]
    pub fn receive_bytes(&self, bytes: &mut Vec<u8>) -> io::Result<Vec<OwnedFd>> {
        let (mut length, mut space) = ([0; 4], nix::cmsg_space!([RawFd; DESCRIPTOR_LIMIT]));
        let mut descriptors = Vec::new();
        let received = retry(|| {
            let (mut parts, flags) = ([IoSliceMut::new(&mut length)], MsgFlags::MSG_CMSG_CLOEXEC);
            let message =
                socket::recvmsg::<()>(self.0.as_raw_fd(), &mut parts, Some(&mut space), flags)?;
            for control in message.cmsgs()? {
                if let ControlMessageOwned::ScmRights(numbers) = control {
                    // SAFETY: the kernel has just made these descriptors, and nothing else owns them.
                    let own = |number| unsafe { OwnedFd::from_raw_fd(number) };
                    descriptors.extend(numbers.into_iter().map(own));
                }
            }
            Ok(message.bytes)
        })?;
        (&self.0).read_exact(&mut length[received..])?;
        let length = u32::from_ne_bytes(length);
        if length > MESSAGE_LIMIT {
            return Err(io::Error::new(ErrorKind::InvalidData, "a message is too long"));
        }
        bytes.resize(length as usize, 0);
        (&self.0).read_exact(bytes).map(|()| descriptors)
    }

    /// Whether a message has begun to arrive, or the other end has gone.
    pub fn is_ready_within(&self, limit: PollTimeout) -> bool {
        poll(&mut [PollFd::new(self.as_fd(), PollFlags::POLLIN)], limit)
            .is_ok_and(|ready| ready > 0)
    }

    pub fn is_ready(&self) -> bool {
        self.is_ready_within(PollTimeout::ZERO)
    }

    /// The other end reads the end of the stream, whichever clones are left.
    pub fn shut_down(&self) {
        // It may have gone.
        let _ = self.0.shutdown(std::net::Shutdown::Both);
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn retry<T>(mut call: impl FnMut() -> nix::Result<T>) -> nix::Result<T> {
    loop {
        match call() {
            Err(Errno::EINTR) => {}
            result => return result,
        }
    }
}
