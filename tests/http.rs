//! A small HTTP server, to stand in for the hub and for Search-R1's retriever.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

/// `answer` gets a request's first line and body, and returns a status, extra header lines and a body.
pub fn serve(answer: impl Fn(&str, &[u8]) -> (u16, String, Vec<u8>) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(|stream| BufReader::new(stream.unwrap())) {
            let head: Vec<String> =
                stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let length =
                head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
            let mut body = vec![0; length.unwrap_or(0)];
            stream.read_exact(&mut body).unwrap();
            let (status, headers, body) = answer(&head[0], &body);
            let reply =
                format!("HTTP/1.1 {status} -\r\n{headers}connection: close\r\ncontent-length: {}\r\n\r\n", body.len());
            let _ = stream
                .get_mut()
                .write_all(&[reply.as_bytes(), if head[0].starts_with("HEAD") { &[] } else { &body }].concat());
        }
    });
    url
}
