//! Reading files through a memory map, and writing them whole or not at all.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use bytes::Bytes;
use memmap2::Mmap;
use tosalize_dialects::{Result, bail};

const BUFFER_BYTES: usize = 1 << 17;

/// In lower case, and empty if there is none.
pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

#[allow(unsafe_code)]
pub fn map(path: &Path) -> Result<Bytes> {
    // Checked before opening, which would wait for a pipe's writer.
    if !fs::metadata(path)?.is_file() {
        bail!(Io, "this is not a regular file");
    }
    // SAFETY: the map is only read. Like every user of a map, we rely on no other process changing
    // the file meanwhile, as the public API says. Our own writer replaces a file by renaming.
    Ok(Bytes::from_owner(unsafe { Mmap::map(&File::open(path)?)? }))
}

/// Writes a temporary file beside `path`, and renames it once `contents` has succeeded.
pub fn write_whole(path: &Path, contents: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let existing = fs::metadata(path).ok();
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        // A device or a pipe must not be replaced.
        return buffered(File::options().write(true).open(path)?, contents);
    }
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let folder = folder.unwrap_or(Path::new("."));
    // Unlike tempfile's own way of opening, this gives the permissions of any other new file.
    let temporary = tempfile::Builder::new()
        .prefix(".tosalize")
        .make_in(folder, |path| File::create_new(path))?;
    if let Some(existing) = existing {
        temporary.as_file().set_permissions(existing.permissions())?;
    }
    buffered(temporary.as_file(), contents)?;
    temporary.persist(path).map_err(|failure| failure.error)?;
    Ok(())
}

pub fn buffered(
    out: impl Write,
    contents: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, out);
    contents(&mut out)?;
    Ok(out.flush()?)
}
