"""A serial port and a UDP socket for the driver, whose other end is a simulated system."""

import struct
from collections.abc import Callable, Mapping
from ipaddress import IPv4Address
from typing import Any

# Sends bytes, then runs for at most a number of cycles, and returns the bytes that the system sent.
Exchange = Callable[[bytes, int], bytes]

_REPLY_TIMEOUT_CYCLES = 100_000
_FRAME_GAP_CYCLES = 16
_MIN_FRAME_BYTES = 60
_IPV4, _ARP = b"\x08\x00", b"\x08\x06"
_UDP_PROTOCOL = 17
_HOST_MAC = bytes.fromhex("020000000001")


class SerialPortModel:
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._received = b""

    def write(self, data: bytes) -> None:
        self._received += self._exchange(data, 0)

    def read(self, byte_count: int) -> bytes:
        while len(self._received) < byte_count and (data := self._exchange(b"", _REPLY_TIMEOUT_CYCLES)):
            self._received += data
        data, self._received = self._received[:byte_count], self._received[byte_count:]
        return data


class UdpSocketModel:
    """Exchanges Ethernet frames with the system of `description`, and answers its ARP requests."""

    def __init__(self, exchange: Exchange, description: Mapping[str, Any]) -> None:
        self._exchange, self._udp_port = exchange, description["udp_port"]
        board_ip = IPv4Address(description["ip_address"])
        self._board_ip, self._host_ip = board_ip.packed, IPv4Address(int(board_ip) ^ 1).packed
        self._board_mac = description["mac_address"].to_bytes(6, "big")
        self._frames: list[bytes] = []

    def send(self, payload: bytes) -> None:
        datagram = struct.pack(">4H", self._udp_port, self._udp_port, 8 + len(payload), 0) + payload
        header = struct.pack(">BBHHHBB", 0x45, 0, 20 + len(datagram), 0, 0, 64, _UDP_PROTOCOL)
        addresses = self._host_ip + self._board_ip
        checksum = -int.from_bytes(header + addresses, "big") % 0xFFFF  # the ones' complement sum
        self._send_frame(_IPV4, header + struct.pack(">H", checksum) + addresses + datagram)

    def recv(self, max_bytes: int) -> bytes:
        while frame := self._frames.pop(0) if self._frames else self._exchange(b"", _REPLY_TIMEOUT_CYCLES):
            ether_type, packet = frame[12:14], frame[14:]
            if ether_type == _ARP and packet[24:28] == self._host_ip:
                addresses = _HOST_MAC + self._host_ip + self._board_mac + self._board_ip
                self._send_frame(_ARP, packet[:6] + struct.pack(">H", 2) + addresses)
            elif ether_type == _IPV4 and frame[:6] == _HOST_MAC and packet[16:20] == self._host_ip:
                udp_port, length = struct.unpack_from(">2H", packet, 22)
                if udp_port == self._udp_port:
                    return packet[28 : 20 + length][:max_bytes]
        raise TimeoutError

    def _send_frame(self, ether_type: bytes, packet: bytes) -> None:
        frame = (self._board_mac + _HOST_MAC + ether_type + packet).ljust(_MIN_FRAME_BYTES, b"\0")
        if reply := self._exchange(frame, _FRAME_GAP_CYCLES):
            self._frames.append(reply)
