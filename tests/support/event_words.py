"""Reference decoders for Prophesee's formats, one word at a time."""


def decode_evt3_reference(words, width, height):
    events, high, wrap_count, low, y, base, polarity = [], None, 0, 0, 2047, 2047, 0
    for word in words:
        word_type, payload = word >> 12, word & 0xFFF
        if word_type == 8 and payload != high:
            wrap_count += high is not None and high - payload >= 2048
            high, low = payload, 0
        if high is None:
            continue
        t = wrap_count << 24 | high << 12 | low
        if word_type == 0:
            y = payload & 0x7FF
        elif word_type == 6:
            low = payload
        elif word_type == 2:
            events.append((payload & 0x7FF, y, payload >> 11, t))
        elif word_type == 3:
            base, polarity = payload & 0x7FF, payload >> 11
        elif word_type in (4, 5):
            bits = 12 if word_type == 4 else 8
            events += [(base + bit, y, polarity, t) for bit in range(bits) if payload >> bit & 1]
            base += bits
    return [event for event in events if event[0] < width and event[1] < height]


def decode_evt2_reference(headers, masks, width, height):
    events, high, wrap_count = [], None, 0
    for header, mask in zip(headers, masks, strict=True):
        if header >> 28 == 8:
            wrap_count += high is not None and high - (header & 0xFFFFFFF) >= 1 << 27
            high = header & 0xFFFFFFF
        elif header >> 28 < 2 and high is not None:
            t = wrap_count << 34 | high << 6 | header >> 22 & 63
            events += [
                ((header >> 11 & 0x7FF) + bit, header & 0x7FF, header >> 28, t) for bit in range(32) if mask >> bit & 1
            ]
    return [event for event in events if event[0] < width and event[1] < height]
