//! Reading the parts of a record, with every length and tag checked.

use sensor_common::record::{ALIGNMENT, Header, PART_CUT, PART_DETACHED, PartHeader, Tag};
use zerocopy::{FromBytes, TryFromBytes};

pub struct Parts<'a>(&'a [u8]);

pub struct Part<'a> {
    header: PartHeader,
    pub bytes: &'a [u8],
}

impl<'a> Parts<'a> {
    pub fn of(record: &'a [u8]) -> Option<(Header, Self)> {
        let (header, rest) = Header::try_read_from_prefix(record).ok()?;
        Some((header, Self(rest)))
    }

    /// The next part, where it has this tag.
    pub fn take(&mut self, tag: Tag) -> Option<Part<'a>> {
        let (header, rest) = PartHeader::try_read_from_prefix(self.0).ok()?;
        let length = usize::from(header.length);
        let bytes = rest.get(..length).filter(|_| header.tag == tag)?;
        self.0 = rest.get(length.next_multiple_of(ALIGNMENT)..).unwrap_or_default();
        Some(Part { header, bytes })
    }

    /// The first with this tag.
    pub fn find(mut self, tag: Tag) -> Option<Part<'a>> {
        loop {
            let (header, _) = PartHeader::try_read_from_prefix(self.0).ok()?;
            let part = self.take(header.tag)?;
            if header.tag == tag {
                return Some(part);
            }
        }
    }

    pub fn take_value<T: FromBytes>(&mut self, tag: Tag) -> Option<T> {
        T::read_from_bytes(self.take(tag)?.bytes).ok()
    }
}

impl<'a> Part<'a> {
    pub fn is_cut(&self) -> bool {
        self.header.flags & PART_CUT != 0
    }

    pub fn is_detached(&self) -> bool {
        self.header.flags & PART_DETACHED != 0
    }

    pub fn mount_namespace(&self) -> u32 {
        self.header.mount_namespace
    }

    /// A string part, without its NUL.
    pub fn string(&self) -> &'a [u8] {
        until_nul(self.bytes)
    }

    /// A path part, in the usual order. The root is empty.
    pub fn path(&self) -> Vec<u8> {
        let mut path = Vec::with_capacity(self.bytes.len());
        self.write_path(&mut path);
        path
    }

    pub fn write_path(&self, path: &mut Vec<u8>) {
        path.clear();
        // A detached tree's root is called "/".
        for component in self
            .bytes
            .rsplit(|byte| *byte == 0)
            .filter(|component| !component.is_empty() && component != b"/")
        {
            path.push(b'/');
            path.extend_from_slice(component);
        }
    }
}

pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|byte| *byte == 0).next().unwrap_or_default()
}
