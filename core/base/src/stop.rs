//! The request that long-running work should end.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::{Result, failed};

/// All clones share one request, which cannot be taken back.
#[derive(Clone, Default)]
pub struct Stop(Arc<(Mutex<bool>, Condvar)>);

impl Stop {
    /// From now on, SIGTERM or SIGINT makes the request. A second signal ends the process at once.
    pub fn on_signals(&self) -> Result<()> {
        let mut signals =
            Signals::new([SIGTERM, SIGINT]).map_err(|error| failed!("cannot handle signals: {error}"))?;
        let stop = self.clone();
        std::thread::spawn(move || {
            for signal in &mut signals {
                if stop.is_requested() {
                    let _ = signal_hook::low_level::emulate_default_handler(signal);
                }
                tracing::info!("stopping");
                stop.request();
            }
        });
        Ok(())
    }

    pub fn request(&self) {
        let (requested, changed) = &*self.0;
        *requested.lock() = true;
        changed.notify_all();
    }

    /// Makes the request at the end of a scope, even if that is left by a panic.
    pub fn when_dropped(&self) -> impl Drop {
        struct Requester<'a>(&'a Stop);
        impl Drop for Requester<'_> {
            fn drop(&mut self) {
                self.0.request();
            }
        }
        Requester(self)
    }

    pub fn is_requested(&self) -> bool {
        self.wait(Duration::ZERO)
    }

    /// Sleeps for at most `limit`, and returns whether the request has been made.
    pub fn wait(&self, limit: Duration) -> bool {
        let (requested, changed) = &*self.0;
        let mut requested = requested.lock();
        changed.wait_while_for(&mut requested, |requested| !*requested, limit);
        *requested
    }

    pub fn check(&self) -> Result<()> {
        if self.is_requested() { Err(failed!("it was stopped")) } else { Ok(()) }
    }

    /// A reader that fails, with our own error inside, once the request has been made.
    pub fn interrupting<R: Read>(&self, input: R) -> impl Read + use<R> {
        Interrupting { input, stop: self.clone() }
    }
}

struct Interrupting<R> {
    input: R,
    stop: Stop,
}

impl<R: Read> Read for Interrupting<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stop.check().map_err(io::Error::other)?;
        self.input.read(buffer)
    }
}
