//! A simulated controller's data, as real archives for muster to read and change.

use std::io::Read;

use crate::digest::Digest;

const PAGE: usize = 512;

/// What a controller's etcd holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Data {
    /// The number of the last write of a client's.
    pub write: u64,
    pub revision: u64,
}

fn leaf(flags: u32, entries: &[(&[u8], Vec<u8>)]) -> Vec<u8> {
    let mut page = [&[0; 8][..], &[2, 0, entries.len() as u8, 0], &[0; 4]].concat();
    let mut data = Vec::new();
    for (n, (key, value)) in entries.iter().enumerate() {
        let position = 16 * (entries.len() - n) + data.len();
        for field in [flags, position as u32, key.len() as u32, value.len() as u32] {
            page.extend(field.to_le_bytes());
        }
        data.extend([key, &value[..]].concat());
    }
    [page, data].concat()
}

/// A bbolt database with one key, written apart from muster's code for that format.
fn database(revision: u64) -> Vec<u8> {
    let inline = |entries: &[(&[u8], Vec<u8>)]| [vec![0; 16], leaf(0, entries)].concat();
    let key = [&revision.to_be_bytes()[..], b"_", &[0; 8]].concat();
    let root = leaf(
        1,
        &[
            (b"key", inline(&[(&key, Vec::new())])),
            (b"meta", inline(&[])),
        ],
    );
    let meta = |transaction: u64| {
        let start = [0xED0C_DAED, 2, PAGE as u32, 0]
            .map(u32::to_le_bytes)
            .concat();
        let fields = [
            start,
            [2, 0, u64::MAX, 3, transaction]
                .map(u64::to_le_bytes)
                .concat(),
        ]
        .concat();
        let sum = fields.iter().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
            (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3)
        });
        [&[0; 16][..], &fields, &sum.to_le_bytes()].concat()
    };
    let pages = [meta(0), meta(1), root].map(|mut page| {
        page.resize(PAGE, 0);
        page
    });
    pages.concat()
}

impl Data {
    /// How a simulated host stores an archive.
    pub fn text(self) -> String {
        format!("archive {} {}", self.write, self.revision)
    }

    pub fn of_text(text: &str) -> Option<Self> {
        let (write, revision) = text.strip_prefix("archive ")?.split_once(' ')?;
        Some(Self {
            write: write.parse().ok()?,
            revision: revision.parse().ok()?,
        })
    }

    pub fn archive(self) -> Vec<u8> {
        let zipper = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        let mut archive = tar::Builder::new(zipper);
        let database = database(self.revision);
        let sum = hex::decode(Digest::of(&database).to_string()).unwrap();
        for (name, content) in [
            ("write", self.write.to_string().into_bytes()),
            ("pki/ca.crt", b"pem".to_vec()),
            ("pki/ca.key", b"pem".to_vec()),
            ("etcd-snapshot.db", [database, sum].concat()),
        ] {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            archive
                .append_data(&mut header, name, &content[..])
                .unwrap();
        }
        archive.into_inner().unwrap().finish().unwrap()
    }

    /// `None` for any other file.
    pub fn of_archive(bytes: &[u8]) -> Option<Self> {
        let (mut archive, mut write) = (
            tar::Archive::new(flate2::read::GzDecoder::new(bytes)),
            String::new(),
        );
        archive
            .entries()
            .ok()?
            .next()?
            .ok()?
            .read_to_string(&mut write)
            .ok()?;
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        Some(Self {
            write: write.parse().ok()?,
            revision: crate::observe::archive::describe(file.path())
                .ok()?
                .revision?,
        })
    }
}
