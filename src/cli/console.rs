//! Standard output and standard error, without the panics of `println!`.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

/// Writes a line to standard error. If that fails, there is nobody left to tell.
pub fn say(line: impl Display) {
    _ = writeln!(io::stderr().lock(), "{line}");
}

/// As in "1 output" and "2 outputs".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Standard output, which remembers whether its reader has gone.
#[derive(Default)]
pub struct Stdout {
    is_closed: bool,
}

impl Stdout {
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    fn watch<T>(&mut self, result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| self.is_closed |= error.kind() == ErrorKind::BrokenPipe)
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.watch(io::stdout().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.watch(io::stdout().flush())
    }
}
