//! Reading files through a memory map, and writing them whole or not at all.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use memmap2::Mmap;
use tosalize_dialects::{Result, bail, problem};

const BUFFER_BYTES: usize = 1 << 17;

thread_local! {
    /// What [`noting_reads`] has seen so far, while it runs.
    static READS: RefCell<Option<FilesRead>> = const { RefCell::new(None) };
}

/// Files that an output must not replace.
#[derive(Clone, Default)]
pub struct FilesRead(BTreeSet<PathBuf>);

impl FilesRead {
    /// Under whatever name or link.
    pub fn contains(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|path| self.0.contains(&path))
    }

    #[must_use]
    pub fn without(mut self, path: &Path) -> FilesRead {
        path.canonicalize().iter().for_each(|path| _ = self.0.remove(path));
        self
    }
}

/// Runs `work`, and gives every file that it has read. All reading goes through [`map`], so no
/// reader has to report the files that a model names.
pub fn noting_reads<T>(work: impl FnOnce() -> T) -> (T, FilesRead) {
    let outer = READS.replace(Some(FilesRead::default()));
    let result = work();
    let read = READS.replace(outer).unwrap_or_default();
    read.0.iter().for_each(|path| note_read(path));
    (result, read)
}

pub fn note_read(path: &Path) {
    READS.with_borrow_mut(|reads| {
        reads.iter_mut().for_each(|all| all.0.extend(path.canonicalize()))
    });
}

/// In lower case, and empty if there is none.
pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

pub fn without_byte_order_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text)
}

#[allow(unsafe_code)]
pub fn map(path: &Path) -> Result<Bytes> {
    // Checked before opening, which would wait for a pipe's writer.
    if !fs::metadata(path)?.is_file() {
        bail!(Io, "this is not a regular file");
    }
    note_read(path);
    // SAFETY: the map is only read. Like every user of a map, we rely on no other process changing
    // the file meanwhile, as the public API says. Our own writer replaces a file by renaming.
    Ok(Bytes::from_owner(unsafe { Mmap::map(&File::open(path)?)? }))
}

/// Writes a temporary file beside `path`, and renames it once `contents` has succeeded.
pub fn write_whole(path: &Path, contents: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let existing = fs::metadata(path).ok();
    let is_stream =
        ["/dev", "/dev/fd"].iter().any(|&folder| path.parent() == Some(Path::new(folder)));
    if is_stream || existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        // A device or a pipe must not be replaced, nor the log that /dev/stdout leads to.
        return buffered(File::options().append(true).open(path)?, contents);
    }
    // Renaming would replace it all the same.
    if existing.as_ref().is_some_and(|existing| existing.permissions().readonly()) {
        return Err(problem!(Io, "the file is read-only")
            .remedy("choose another name, or make it writable"));
    }
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let folder = folder.unwrap_or(Path::new("."));
    let temporary = {
        let mut unfinished = unfinished();
        // Unlike tempfile's own way of opening, this gives the permissions of any other new file.
        let create = |path: &Path| File::create_new(path);
        let temporary = tempfile::Builder::new().prefix(".tosalize").make_in(folder, create)?;
        unfinished.retain(|earlier| earlier.exists());
        unfinished.push(temporary.path().into());
        temporary
    };
    if let Some(existing) = existing {
        temporary.as_file().set_permissions(existing.permissions())?;
    }
    buffered(temporary.as_file(), contents)?;
    temporary.persist(path).map_err(|failure| failure.error)?;
    Ok(())
}

/// The temporary files that may still exist.
fn unfinished() -> MutexGuard<'static, Vec<PathBuf>> {
    static PATHS: Mutex<Vec<PathBuf>> = Mutex::new(vec![]);
    PATHS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Removes the temporary files, and lets no new one appear until `exit` has returned.
#[cfg(unix)]
pub fn abandon_unfinished(exit: impl FnOnce()) {
    let paths = unfinished();
    paths.iter().for_each(|path| _ = fs::remove_file(path));
    exit();
}

pub fn buffered(
    out: impl Write,
    contents: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, out);
    contents(&mut out)?;
    Ok(out.flush()?)
}
