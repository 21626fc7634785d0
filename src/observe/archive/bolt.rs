//! As much of bbolt's file format as it takes to read etcd's small buckets, and to replace them.
//!
//! A file is a tree of pages, and its first two each say where a root is. Nothing is changed in
//! place: a new root goes after the last page, as in a transaction of bbolt's own.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

const MAGIC_AND_VERSION: [u8; 8] = [0xED, 0xDA, 0x0C, 0xED, 2, 0, 0, 0];
/// The size of a page's header, of each of its elements, and of a bucket's header.
const HEADER: usize = 16;
const BRANCH: u64 = 1;
const LEAF: u16 = 2;
const IS_BUCKET: u32 = 1;
/// In place of the list of free pages, has bbolt work that out. etcd always does.
const NO_FREE_LIST: u64 = u64::MAX;
/// No real tree is deeper, and a damaged one may have a loop.
const DEEPEST: usize = 32;

// Where the fields of a meta page are.
const PAGE_SIZE: usize = 24;
const ROOT: usize = 32;
const FREE_LIST: usize = 48;
const PAGES: usize = 56;
const TRANSACTION: usize = 64;
const CHECKSUM: usize = 72;

pub type Entries = BTreeMap<Vec<u8>, Vec<u8>>;

fn damaged() -> io::Error {
    io::Error::other("it is not a whole bbolt database")
}

fn slice(bytes: &[u8], at: usize, length: usize) -> io::Result<&[u8]> {
    bytes.get(at..at + length).ok_or_else(damaged)
}

/// A little-endian number of `width` bytes.
fn number(bytes: &[u8], at: usize, width: usize) -> io::Result<u64> {
    let digits = slice(bytes, at, width)?.iter().rev();
    Ok(digits.fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
}

/// FNV-1a.
fn checksum(meta: &[u8]) -> u64 {
    meta[HEADER..CHECKSUM]
        .iter()
        .fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
            (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3)
        })
}

fn read_meta(file: &File, at: u64) -> io::Result<Vec<u8>> {
    let mut meta = vec![0; CHECKSUM + 8];
    file.read_exact_at(&mut meta, at)?;
    let is_valid = meta[HEADER..PAGE_SIZE] == MAGIC_AND_VERSION
        && number(&meta, CHECKSUM, 8)? == checksum(&meta);
    is_valid.then_some(meta).ok_or_else(damaged)
}

/// What one page holds.
enum Node {
    Branch(Vec<u64>),
    Leaf(Entries),
}

impl Node {
    fn parse(page: &[u8]) -> io::Result<Self> {
        let elements = (1..=number(page, 10, 2)? as usize).map(|n| n * HEADER);
        if number(page, 8, 2)? == BRANCH {
            let children = elements.map(|at| number(page, at + 8, 8));
            return children.collect::<io::Result<_>>().map(Self::Branch);
        }
        let entries = elements.map(|at| {
            let field = |offset| number(page, at + offset, 4).map(|value| value as usize);
            let (start, key, value) = (at + field(4)?, field(8)?, field(12)?);
            Ok((
                slice(page, start, key)?.to_vec(),
                slice(page, start + key, value)?.to_vec(),
            ))
        });
        entries.collect::<io::Result<_>>().map(Self::Leaf)
    }
}

fn leaf(entries: &Entries, flags: u32) -> Vec<u8> {
    let (mut page, mut data) = (vec![0; HEADER], Vec::new());
    page[8..10].copy_from_slice(&LEAF.to_le_bytes());
    page[10..12].copy_from_slice(&(entries.len() as u16).to_le_bytes());
    for (n, (key, value)) in entries.iter().enumerate() {
        let offset = (entries.len() - n) * HEADER + data.len();
        let fields = [flags, offset as u32, key.len() as u32, value.len() as u32];
        page.extend(fields.into_iter().flat_map(u32::to_le_bytes));
        data.extend(key.iter().chain(value));
    }
    [page, data].concat()
}

/// An open database.
pub struct Bolt<'a> {
    file: &'a File,
    /// The newer of the two meta pages.
    meta: Vec<u8>,
    page_size: u64,
}

impl<'a> Bolt<'a> {
    pub fn open(file: &'a File) -> io::Result<Self> {
        let first = read_meta(file, 0)?;
        let page_size = number(&first, PAGE_SIZE, 4)?;
        let second = read_meta(file, page_size)?;
        let is_newer = number(&second, TRANSACTION, 8)? > number(&first, TRANSACTION, 8)?;
        Ok(Self {
            file,
            meta: if is_newer { second } else { first },
            page_size,
        })
    }

    fn node(&self, page: u64) -> io::Result<Node> {
        let at = page.checked_mul(self.page_size).ok_or_else(damaged)?;
        let mut bytes = vec![0; HEADER];
        self.file.read_exact_at(&mut bytes, at)?;
        let length = (1 + number(&bytes, 12, 4)?) * self.page_size;
        if length > self.file.metadata()?.len() {
            return Err(damaged());
        }
        bytes.resize(length as usize, 0);
        self.file.read_exact_at(&mut bytes, at)?;
        Node::parse(&bytes)
    }

    /// The entries below a node, in the children that `pick` takes of each branch.
    fn walk(&self, node: Node, pick: fn(&[u64]) -> &[u64], depth: usize) -> io::Result<Entries> {
        match node {
            Node::Leaf(entries) => Ok(entries),
            Node::Branch(_) if depth > DEEPEST => Err(damaged()),
            Node::Branch(children) => {
                let mut all = Entries::new();
                for child in pick(&children) {
                    all.extend(self.walk(self.node(*child)?, pick, depth + 1)?);
                }
                Ok(all)
            }
        }
    }

    fn buckets(&self) -> io::Result<Entries> {
        self.walk(self.node(number(&self.meta, ROOT, 8)?)?, |all| all, 0)
    }

    /// A small bucket has no page of its own, and follows its header.
    fn root_of(&self, bucket: &str) -> io::Result<Node> {
        let header = self.buckets()?.remove(bucket.as_bytes());
        let header = header.ok_or_else(damaged)?;
        match number(&header, 0, 8)? {
            0 => Node::parse(header.get(HEADER..).unwrap_or_default()),
            page => self.node(page),
        }
    }

    pub fn entries(&self, bucket: &str) -> io::Result<Entries> {
        self.walk(self.root_of(bucket)?, |all| all, 0)
    }

    pub fn last_key(&self, bucket: &str) -> io::Result<Option<Vec<u8>>> {
        let last: fn(&[u64]) -> &[u64] = |all| &all[all.len().saturating_sub(1)..];
        let entries = self.walk(self.root_of(bucket)?, last, 0)?;
        Ok(entries.into_keys().next_back())
    }

    /// Gives small buckets new entries. The file then ends with its last page.
    pub fn replace(mut self, new: &[(&str, Entries)]) -> io::Result<()> {
        let mut buckets = self.buckets()?;
        for (name, entries) in new {
            let inline = [vec![0; HEADER], leaf(entries, 0)].concat();
            buckets.insert(name.as_bytes().to_vec(), inline);
        }
        let (mut root, page) = (leaf(&buckets, IS_BUCKET), number(&self.meta, PAGES, 8)?);
        let pages = (root.len() as u64).div_ceil(self.page_size);
        root[..8].copy_from_slice(&page.to_le_bytes());
        root[12..HEADER].copy_from_slice(&(pages as u32 - 1).to_le_bytes());
        self.file.set_len((page + pages) * self.page_size)?;
        self.file.write_all_at(&root, page * self.page_size)?;

        // bbolt writes an even transaction into the first meta page, and an odd one into the second.
        let even = (number(&self.meta, TRANSACTION, 8)? + 1).next_multiple_of(2);
        for position in 0..2 {
            for (at, value) in [
                (0, position),
                (ROOT, page),
                (FREE_LIST, NO_FREE_LIST),
                (PAGES, page + pages),
                (TRANSACTION, even + position),
            ] {
                self.meta[at..at + 8].copy_from_slice(&value.to_le_bytes());
            }
            let sum = checksum(&self.meta);
            self.meta[CHECKSUM..].copy_from_slice(&sum.to_le_bytes());
            let at = position * self.page_size;
            self.file.write_all_at(&self.meta, at)?;
        }
        Ok(())
    }
}
