// Uses much of libstdc++: file and string streams, regular expressions, threads and paths.
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <regex>
#include <sstream>
#include <string>
#include <thread>

int main(int, char **arguments) {
    std::map<std::string, int> counts;
    std::regex plain("[a-z]+");
    std::ifstream file(arguments[1]);
    std::string word;
    while (file >> word)
        if (std::regex_match(word, plain))
            counts[word]++;
    std::ostringstream text;
    for (auto &entry : counts)
        text << entry.first << entry.second;
    std::thread printer([&] { std::cout << text.str() << std::filesystem::current_path(); });
    printer.join();
}
