//! Serving the metrics. A scrape reads what the watcher last wrote, and so cannot keep it busy.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::anyhow;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinHandle,
    time,
};

const CLIENT_LIMIT: usize = 32;
const REQUEST_LIMIT: usize = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Page(Arc<Mutex<Arc<str>>>);

impl Page {
    pub fn replace(&self, text: String) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = text.into();
    }

    fn text(&self) -> Arc<str> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

pub struct Server {
    listener: TcpListener,
    pub page: Page,
}

impl Server {
    pub fn bind(address: SocketAddr) -> anyhow::Result<Self> {
        let bind = || {
            let listener = std::net::TcpListener::bind(address)?;
            listener.set_nonblocking(true)?;
            TcpListener::from_std(listener)
        };
        let listener = bind().map_err(|error| {
            anyhow!("cannot serve metrics on {address}: {error}. Choose another address for `listen` under [metrics]")
        })?;
        Ok(Self { listener, page: Page::default() })
    }

    pub async fn run(self) {
        let mut clients = std::collections::VecDeque::<JoinHandle<_>>::new();
        loop {
            let Ok((stream, _)) = self.listener.accept().await else {
                // Descriptors have run out, and trying again at once would only spin.
                time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            clients.retain(|client| !client.is_finished());
            // The oldest goes, so that idle connections cannot shut a scraper out.
            if let Some(oldest) =
                (clients.len() == CLIENT_LIMIT).then(|| clients.pop_front()).flatten()
            {
                oldest.abort();
            }
            clients.push_back(tokio::spawn(time::timeout(
                PATIENCE,
                answer(stream, self.page.clone()),
            )));
        }
    }
}

async fn answer(mut stream: TcpStream, page: Page) -> io::Result<()> {
    let mut received = Vec::new();
    let (status, is_head) = loop {
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        let path = |request: &httparse::Request<'_, '_>| {
            request.path?.split('?').next().map(str::to_owned)
        };
        match (request.parse(&received), request.method) {
            (Ok(httparse::Status::Partial), _) if received.len() < REQUEST_LIMIT => {}
            (Ok(httparse::Status::Complete(_)), Some(method @ ("GET" | "HEAD"))) => {
                let is_found = path(&request).as_deref() == Some("/metrics");
                break (if is_found { "200 OK" } else { "404 Not Found" }, method == "HEAD");
            }
            (Ok(httparse::Status::Complete(_)), _) => break ("405 Method Not Allowed", false),
            _ => break ("400 Bad Request", false),
        }
        if (&mut stream).take(4096).read_buf(&mut received).await? == 0 {
            return Ok(());
        }
    };
    let body = if status.starts_with("200") { page.text() } else { "GET /metrics\n".into() };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
        body.len()
    );
    stream.write_all((head + if is_head { "" } else { &body }).as_bytes()).await
}
