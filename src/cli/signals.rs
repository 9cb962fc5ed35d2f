//! Keeps a signal from leaving a temporary file behind.

use std::ffi::c_int;
use std::io;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

pub fn clean_up_on_signals() -> io::Result<()> {
    // Once this is caught, a write past the limit on file sizes fails like one to a full disk.
    signal_hook::flag::register(SIGXFSZ, std::sync::Arc::default())?;
    // Under `nohup`, a hangup must not end the program.
    let hangup = (!is_ignored(SIGHUP)).then_some(SIGHUP);
    let mut signals =
        signal_hook::iterator::Signals::new([SIGINT, SIGTERM].into_iter().chain(hangup))?;
    let watcher = std::thread::Builder::new().spawn(move || {
        for signal in signals.forever() {
            crate::io::files::abandon_unfinished(|| {
                _ = signal_hook::low_level::emulate_default_handler(signal);
            });
        }
    });
    watcher.map(drop)
}

#[allow(unsafe_code)]
fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and without a new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
