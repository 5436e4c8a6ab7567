//! A small HTTP server, to stand in for the hub and for Search-R1's retriever.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

/// `answer` gets a request's first line and body, and returns a status, extra header lines and a body.
pub fn serve(answer: impl Fn(&str, &[u8]) -> (u16, String, Vec<u8>) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let mut stream = BufReader::new(stream.unwrap());
            let (request_line, request_body) = read_request(&mut stream);
            let (status, headers, body) = answer(&request_line, &request_body);

            let head =
                format!("HTTP/1.1 {status} -\r\n{headers}connection: close\r\ncontent-length: {}\r\n\r\n", body.len());
            let mut reply = head.into_bytes();
            if !request_line.starts_with("HEAD") {
                reply.extend(body);
            }
            // The client may have hung up already.
            let _ = stream.get_mut().write_all(&reply);
        }
    });
    url
}

/// Returns the request's first line and its body.
fn read_request(stream: &mut BufReader<TcpStream>) -> (String, Vec<u8>) {
    let mut head: Vec<String> =
        stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body).unwrap();
    (head.remove(0), body)
}
