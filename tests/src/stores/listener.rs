//! A loopback listener that gives each connection a thread.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use crate::Port;

pub(super) struct Listener {
    port: Port,
    closing: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Listener {
    /// An error of `serve` only closes its connection.
    pub(super) fn start(serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let port = Port::reserve();
        let socket = TcpListener::bind(port.address()).unwrap();
        let closing = Arc::<AtomicBool>::default();
        let (serve, closed) = (Arc::new(serve), closing.clone());
        let thread = thread::spawn(move || {
            for stream in socket.incoming().take_while(|_| !closed.load(Ordering::SeqCst)).flatten() {
                let serve = serve.clone();
                thread::spawn(move || stream.set_nodelay(true).and_then(|()| serve(stream)));
            }
        });
        Self { port, closing, thread: Some(thread) }
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.port.address()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.closing.store(true, Ordering::SeqCst);
        // Only a connection wakes the thread.
        if let (Ok(_), Some(thread)) = (TcpStream::connect(self.address()), self.thread.take()) {
            let _ = thread.join();
        }
    }
}
